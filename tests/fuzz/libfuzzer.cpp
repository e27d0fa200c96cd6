// FUZZ_READER=config fuzz CORPUS_FOLDER [libFuzzer's flags]. It first writes the reader's samples there.
#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>

#include "runtime/support/text.hpp"
#include "tests/fuzz/readers.hpp"

namespace {

bool (*chosen)(std::string_view) = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-non-const-parameter): libFuzzer's interface
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const auto all = fusejit::tests::readers();
  const auto reader =
      std::ranges::find(all, fusejit::detail::environment("FUZZ_READER").value_or(""), &fusejit::tests::Reader::name);
  if (reader == all.end() || *argc < 2) {
    throw std::invalid_argument("usage: FUZZ_READER=config|entry|safetensors fuzz FOLDER");
  }
  chosen = reader->read;
  const std::filesystem::path corpus = (*argv)[1];
  for (std::size_t i = 0; is_directory(corpus) && i < reader->samples.size(); ++i) {
    std::ofstream(corpus / ("sample-" + std::to_string(i))) << reader->samples[i];
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  chosen({reinterpret_cast<const char*>(data), size});
  return 0;
}
// NOLINTEND(readability-identifier-naming,readability-non-const-parameter)
