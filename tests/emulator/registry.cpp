#include "tests/emulator/registry.hpp"

#include <map>
#include <string>

#include "tests/emulator/fibers.hpp"
#include "tests/fakes/fake_cuda.hpp"

namespace emulator {
namespace {

using fusejit::kernels::Arguments;

auto& kernels() {
  static std::map<std::string, void (*)(Arguments)> all;
  return all;
}

std::function<void()> bind(const fake_cuda::Launch& launch, void** parameters) {
  const auto found = kernels().find(launch.source_digest);
  if (found == kernels().end()) return [] {};
  return [launch, kernel = found->second, arguments = *static_cast<const Arguments*>(parameters[0])] {
    run({launch.blocks, launch.threads, launch.shared_bytes, launch.cluster, launch.cooperative},
        [&] { kernel(arguments); });
  };
}

}  // namespace

Registration::Registration(const char* source_digest,
                           void (*kernel)(Arguments)) noexcept {  // NOLINT(bugprone-exception-escape)
  kernels()[source_digest] = kernel;
  fake_cuda::set_executor(bind);
}

}  // namespace emulator
