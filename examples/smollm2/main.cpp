// Continues a prompt with the likeliest tokens. The prompt goes through plain launches, and each further token replays
// one CUDA graph.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <iterator>
#include <sstream>

#include "model.hpp"

namespace smollm2 {
namespace {

// Returns the logits from which each token was chosen.
std::vector<float> generate(const std::filesystem::path& folder, const char* config, std::span<const int> prompt,
                            int count) {
  const Gpu gpu;
  const fusejit::Runtime runtime({.on_miss = fusejit::OnMiss::fail});
  Checkpoint checkpoint(folder);
  Model model(gpu, checkpoint, runtime.load(config), static_cast<int>(prompt.size()) + count);
  for (std::size_t first = 0; first < prompt.size(); first += kMostTokens) {
    const auto tokens = prompt.subspan(first, std::min<std::size_t>(kMostTokens, prompt.size() - first));
    model.feed(tokens);
    model.enqueue(static_cast<int>(tokens.size()));
  }
  CUgraphExec step = gpu.capture([&] { model.enqueue(1); });

  std::vector<float> all_logits(count * model.vocabulary());
  const auto start = std::chrono::steady_clock::now();
  for (int done = 1;; ++done) {
    const auto logits = std::span(all_logits).subspan((done - 1) * model.vocabulary(), model.vocabulary());
    model.read_logits(logits);
    const auto token = static_cast<int>(std::ranges::max_element(logits) - logits.begin());
    std::cout << token << (done < count ? ' ' : '\n');
    if (done == count) break;
    model.feed({&token, 1});
    CUDA(cuGraphLaunch, step, gpu.stream);
  }
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  std::cerr << count << " tokens in " << seconds.count() << " s; " << runtime.counters().disk_hits
            << " kernels came from the cache, and " << runtime.counters().compiles << " were compiled\n";
  return all_logits;
}

void run(std::span<char*> arguments) {
  int count = 0;
  if (arguments.size() > 3) std::istringstream(arguments[3]) >> count;
  if (count < 1 || arguments.size() > 5) {
    throw std::runtime_error("usage: echo TOKEN... | smollm2_example MODEL_FOLDER CONFIG COUNT [LOGITS_FILE]");
  }
  const std::vector<int> prompt(std::istream_iterator<int>(std::cin), {});
  if (prompt.empty() || !std::cin.eof()) throw std::runtime_error("the prompt should be the numbers of tokens");
  const std::vector<float> logits = generate(arguments[1], arguments[2], prompt, count);
  if (arguments.size() < 5) return;
  std::ofstream file(arguments[4], std::ios::binary);
  file.write(reinterpret_cast<const char*>(logits.data()), static_cast<std::streamsize>(logits.size() * sizeof(float)));
  if (!file.flush()) throw std::runtime_error(std::string("cannot write ") + arguments[4]);
}

}  // namespace
}  // namespace smollm2

int main(int argc, char** argv) {
  try {
    smollm2::run({argv, static_cast<std::size_t>(argc)});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
