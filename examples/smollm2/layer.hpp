// One decoder layer of SmolLM2-135M: its weights, its paged cache, and the ten launches that compute it.
#pragma once

#include <fusejit/fusejit.hpp>

#include "gpu.hpp"

namespace smollm2 {

inline constexpr int kHidden = 576;
inline constexpr int kIntermediate = 1536;
inline constexpr int kHeads = 9;
inline constexpr int kKvHeads = 3;
inline constexpr int kHeadDim = 64;
inline constexpr int kProjected = (kHeads + 2 * kKvHeads) * kHeadDim;  // a token's queries, keys and values

inline constexpr int kSequences = 2;
inline constexpr int kPositions = 48;  // of a sequence
inline constexpr int kMaxTokens = kSequences * kPositions;
inline constexpr int kPageSize = 8;
inline constexpr int kPagesPerSequence = kPositions / kPageSize;
inline constexpr int kPages = kSequences * kPagesPerSequence;

// What changes from one step to the next. It is all in device memory, so that one graph serves every step.
struct Step {
  DeviceArray<int> sequences{kMaxTokens};
  DeviceArray<int> positions{kMaxTokens};
  DeviceArray<int> slots{kMaxTokens};  // where each token's key and value go in the cache
  DeviceArray<int> page_table{kSequences * kPagesPerSequence};

  DeviceArray<Bf16> hidden{kMaxTokens * kHidden};  // the layer's input, and afterwards its output
  DeviceArray<Bf16> normed{kMaxTokens * kHidden};  // afterwards, the output under the next layer's first norm
  DeviceArray<Bf16> attended{kMaxTokens * kHeads * kHeadDim};
};

class Layer {
 public:
  // `ops` is from the config that `fusejit init` wrote.
  Layer(const std::filesystem::path& folder, const fusejit::Deployment& ops, fusejit::Kernel attention)
      : norm_(ops.op("norm")),
        add_norm_(ops.op("add_norm")),
        qkv_(ops.op("attn.qkv")),
        glu_(ops.op("mlp.glu")),
        attention_(std::move(attention)),
        input_norm_(read_values<Bf16>(folder / "input_norm.bf16", kHidden)),
        mlp_norm_(read_values<Bf16>(folder / "mlp_norm.bf16", kHidden)),
        next_norm_(read_values<Bf16>(folder / "next_norm.bf16", kHidden)),
        cos_(read_values<Bf16>(folder / "cos.bf16", kPositions * kHeadDim / 2)),
        sin_(read_values<Bf16>(folder / "sin.bf16", kPositions * kHeadDim / 2)),
        qkv_proj_(folder / "qkv_proj.bf16", kProjected, kHidden),
        o_proj_(folder / "o_proj.bf16", kHidden, kHeads * kHeadDim),
        gate_up_proj_(folder / "gate_up_proj.bf16", 2 * kIntermediate, kHidden),
        down_proj_(folder / "down_proj.bf16", kHidden, kIntermediate) {}

  // Queues the layer for the step's first `tokens` tokens, which may be from any mix of sequences.
  void enqueue(const Gpu& gpu, const Step& step, int tokens) const {
    const fusejit::Tensor hidden = view(step.hidden, {tokens, kHidden});
    const fusejit::Tensor normed = view(step.normed, {tokens, kHidden});
    const auto add_update_and_norm = [&](const DeviceArray<Bf16>& weight) {
      add_norm_.launch({.x = view(update_, {tokens, kHidden}),
                        .weight = view(weight, {kHidden}),
                        .residual = hidden,
                        .y = normed,
                        .residual_out = hidden},
                       gpu.stream());
    };

    norm_.launch({.x = hidden, .weight = view(input_norm_, {kHidden}), .y = normed}, gpu.stream());
    gpu.multiply(step.normed, qkv_proj_, projected_, tokens);
    rotate_and_cache(gpu, step, tokens);
    attention_.launch({.grid = {static_cast<std::uint32_t>(tokens), kHeads}, .block = {32}}, gpu.stream(),
                      step.attended.data(), queries_.data(), k_cache_.data(), v_cache_.data(), step.sequences.data(),
                      step.positions.data(), step.page_table.data(), kPagesPerSequence);
    gpu.multiply(step.attended, o_proj_, update_, tokens);
    add_update_and_norm(mlp_norm_);

    gpu.multiply(step.normed, gate_up_proj_, gate_up_, tokens);
    glu_.launch({.x = view(gate_up_, {tokens, 2 * kIntermediate}), .y = view(gated_, {tokens, kIntermediate})},
                gpu.stream());
    gpu.multiply(gated_, down_proj_, update_, tokens);
    // The last sum shares a kernel with the next layer's first norm, so only a model's first layer needs `norm_`.
    add_update_and_norm(next_norm_);
  }

 private:
  static fusejit::Tensor view(const DeviceArray<Bf16>& array, const fusejit::Dims& shape) {
    return {array.data(), fusejit::DType::bf16, shape};
  }

  void rotate_and_cache(const Gpu& gpu, const Step& step, int tokens) const {
    // Queries, keys and values are read where the product left them, side by side in each row.
    const auto heads = [&](int first, int count) {
      return fusejit::Tensor{projected_.data() + first * kHeadDim,
                             fusejit::DType::bf16,
                             {tokens, count, kHeadDim},
                             {kProjected, kHeadDim, 1}};
    };
    qkv_.launch({.x = heads(0, kHeads),
                 .y = view(queries_, {tokens, kHeads, kHeadDim}),
                 .k = heads(kHeads, kKvHeads),
                 .v = heads(kHeads + kKvHeads, kKvHeads),
                 .cos = view(cos_, {kPositions, kHeadDim / 2}),
                 .sin = view(sin_, {kPositions, kHeadDim / 2}),
                 .positions = {step.positions.data(), fusejit::DType::int32, {tokens}},
                 .slots = {step.slots.data(), fusejit::DType::int32, {tokens}},
                 .k_cache = view(k_cache_, {kPages, kPageSize, kKvHeads, kHeadDim}),
                 .v_cache = view(v_cache_, {kPages, kPageSize, kKvHeads, kHeadDim})},
                gpu.stream());
  }

  fusejit::Op norm_, add_norm_, qkv_, glu_;
  fusejit::Kernel attention_;

  DeviceArray<Bf16> input_norm_, mlp_norm_, next_norm_, cos_, sin_;
  Matrix qkv_proj_, o_proj_, gate_up_proj_, down_proj_;

  DeviceArray<Bf16> k_cache_{kPages * kPageSize * kKvHeads * kHeadDim};
  DeviceArray<Bf16> v_cache_{kPages * kPageSize * kKvHeads * kHeadDim};

  DeviceArray<Bf16> projected_{kMaxTokens * kProjected};
  DeviceArray<Bf16> queries_{kMaxTokens * kHeads * kHeadDim};
  DeviceArray<Bf16> update_{kMaxTokens * kHidden};  // what attention or the MLP adds to the hidden state
  DeviceArray<Bf16> gate_up_{kMaxTokens * 2 * kIntermediate};
  DeviceArray<Bf16> gated_{kMaxTokens * kIntermediate};
};

}  // namespace smollm2
