// The main() of the tests that need a GPU. Without one it exits with the status that ctest reports as skipped.
#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <iostream>

#include "tests/kernels/harness.hpp"
#include "tests/support/scratch.hpp"

bool fusejit::tests::on_real_gpu() { return true; }

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  using namespace fusejit::tests;
  constexpr int kSkipped = 77;
  CUcontext context = nullptr;
  try {
    context = fusejit::primary_context(0);
  } catch (const fusejit::DriverError& error) {
    std::cout << "skipped: " << error.what() << '\n';
    return kSkipped;
  }
  const TempDir cache;
  ::setenv("FUSEJIT_CACHE_DIR", cache.path().c_str(), /*overwrite=*/0);
  const fusejit::detail::ContextScope scope(context);
  return doctest::Context(argc, argv).run();
}
