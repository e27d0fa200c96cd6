// The main() of the programs that are linked with the fake driver.
#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include "tests/kernels/harness.hpp"
#include "tests/support/scratch.hpp"

bool fusejit::tests::on_real_gpu() { return false; }

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  using namespace fusejit::tests;
  const TempDir cache;
  ::setenv("FUSEJIT_CACHE_DIR", cache.path().c_str(), 1);
  for (const char* name : {"FUSEJIT_CONFIG", "FUSEJIT_ON_MISS", "FUSEJIT_RECORD", "FUSEJIT_LOG"}) ::unsetenv(name);
  if (std::filesystem::path(argv[0]).filename() != "nvrtc") ::setenv("FUSEJIT_NVRTC", FUSEJIT_FAKE_NVRTC, 1);
  // For the processes that tests start.
  ::setenv("LD_LIBRARY_PATH", FUSEJIT_FAKE_DRIVER_DIR, 1);
  const fusejit::detail::ContextScope scope(fusejit::primary_context(0));
  return doctest::Context(argc, argv).run();
}
