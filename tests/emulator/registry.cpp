#include "tests/emulator/registry.hpp"

#include <map>
#include <string>

#include "tests/emulator/fibers.hpp"
#include "tests/fakes/fake_cuda.hpp"

namespace emulator {
namespace {

auto& kernels() {
  static std::map<std::string, Binder> all;
  return all;
}

std::function<void()> bind(const fake_cuda::Launch& launch, void** parameters) {
  const auto found = kernels().find(launch.source_digest);
  if (found == kernels().end()) return [] {};
  return [launch, kernel = found->second(parameters[0])] {
    run({launch.blocks, launch.threads, launch.shared_bytes, launch.cluster, launch.cooperative,
         launch.sm >= 100 ? 32 : 16},
        kernel);
  };
}

}  // namespace

void register_kernel(const char* source_digest, Binder binder) {
  kernels()[source_digest] = std::move(binder);
  fake_cuda::set_executor(bind);
}

}  // namespace emulator
