#include "tests/kernels/harness.hpp"
#include "tests/support/messages.hpp"

namespace fusejit::tests {

TEST_CASE("the GPT-2 example agrees with PyTorch, and a second run compiles nothing" *
          doctest::test_suite("field cases")) {
  const TempDir cache;
  const std::vector<std::string> run{"run",         source_path("examples/gpt2/deploy.json"),
                                     "--cache-dir", cache.path(),
                                     "--input",     source_path("examples/gpt2/inputs.safetensors"),
                                     "--expect",    source_path("examples/gpt2/pytorch.safetensors")};
  check_command(run, 0, {"against float64", "against pytorch.safetensors", "0 from the cache"});
  check_command(run, 0, {"kernels: 0 compiled"});
}

}  // namespace fusejit::tests
