// Runs one layer of SmolLM2 as a server would: two prompts in one prefill, and then decode steps from a CUDA graph.
#include <algorithm>
#include <array>
#include <iostream>

#include "agreement.hpp"
#include "layer.hpp"

namespace smollm2 {
namespace {

constexpr std::array<int, kSequences> kPromptLengths{27, 14};
constexpr int kDecodeSteps = 20;
static_assert(std::ranges::max(kPromptLengths) + kDecodeSteps <= kPositions);

// A sequence gets a page when it first needs one, so the pages of different sequences end up mixed.
class PageTable {
 public:
  int slot_for(const Token& token) {
    int& page = pages_[token.sequence * kPagesPerSequence + token.position / kPageSize];
    if (page == kNone) page = --free_pages_;
    return page * kPageSize + token.position % kPageSize;
  }

  [[nodiscard]] const std::vector<int>& pages() const { return pages_; }

 private:
  static constexpr int kNone = -1;
  std::vector<int> pages_ = std::vector<int>(kSequences * kPagesPerSequence, kNone);
  int free_pages_ = kPages;
};

// `inputs` stands in for the layers before this one: it has what they give for every token of the texts.
void upload(const Step& step, std::span<const Token> tokens, const std::vector<Bf16>& inputs, PageTable& table) {
  std::vector<int> sequences;
  std::vector<int> positions;
  std::vector<int> slots;
  std::vector<Bf16> hidden;
  for (const Token& token : tokens) {
    sequences.push_back(token.sequence);
    positions.push_back(token.position);
    slots.push_back(table.slot_for(token));
    hidden.insert(hidden.end(), inputs.begin() + token.offset(), inputs.begin() + token.offset() + kHidden);
  }
  step.sequences.upload(sequences);
  step.positions.upload(positions);
  step.slots.upload(slots);
  step.page_table.upload(table.pages());
  step.hidden.upload(hidden);
}

bool run(const std::filesystem::path& folder, const char* layer_config, const char* attention_config) {
  const Gpu gpu;
  const fusejit::Runtime runtime({.on_miss = fusejit::OnMiss::fail});
  const Layer layer(folder, runtime.load(layer_config), runtime.load(attention_config).kernel("attention"));
  std::cout << runtime.counters().disk_hits << " kernels came from the cache, and " << runtime.counters().compiles
            << " were compiled\n";

  const std::vector<Bf16> inputs = read_values<Bf16>(folder / "input.bf16", kMaxTokens * kHidden);
  const Step step;
  PageTable table;
  std::array results{std::pair{&step.attended, Agreement(folder, "attended")},
                     std::pair{&step.hidden, Agreement(folder, "hidden")},
                     std::pair{&step.normed, Agreement(folder, "normed")}};
  bool agrees = true;

  std::vector<Token> tokens;
  for (int sequence = 0; sequence < kSequences; ++sequence) {
    for (int position = 0; position < kPromptLengths[sequence]; ++position) tokens.push_back({sequence, position});
  }
  upload(step, tokens, inputs, table);
  layer.enqueue(gpu, step, static_cast<int>(tokens.size()));
  for (auto& [array, agreement] : results) agreement.add(tokens, array->download());
  for (auto& [array, agreement] : results) agrees &= agreement.report("prefill");

  const Graph decode = gpu.capture([&] { layer.enqueue(gpu, step, kSequences); });
  for (int done = 0; done < kDecodeSteps; ++done) {
    tokens.clear();
    for (int sequence = 0; sequence < kSequences; ++sequence) {
      tokens.push_back({sequence, kPromptLengths[sequence] + done});
    }
    upload(step, tokens, inputs, table);
    gpu.replay(decode);
    for (auto& [array, agreement] : results) agreement.add(tokens, array->download());
  }
  for (auto& [array, agreement] : results) agrees &= agreement.report("decode");
  return agrees;
}

}  // namespace
}  // namespace smollm2

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: smollm2_example DATA_FOLDER LAYER_CONFIG ATTENTION_CONFIG\n";
    return 2;
  }
  try {
    const bool agrees = smollm2::run(argv[1], argv[2], argv[3]);
    std::cout << (agrees ? "the layer agrees with transformers\n" : "the layer differs from transformers\n");
    return agrees ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
