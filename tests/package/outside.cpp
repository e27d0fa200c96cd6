// outside CONFIG CACHE: prewarms through the public API, and catches one of its errors.
#include <fusejit/fusejit.hpp>
#include <iostream>

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (argc != 3) return 2;
  fusejit::Runtime runtime({.cache_dir = argv[2]});
  std::cout << runtime.prewarm(argv[1], {.targets = {"sm_90"}}).kernels << " kernels\n";
  try {
    static_cast<void>(runtime.create(fusejit::GroupNorm{.shape = {1, 8}, .groups = 3}));
  } catch (const fusejit::ConfigError& error) {
    std::cout << error.what() << '\n';
  }
}
