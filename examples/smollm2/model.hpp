// A Llama such as SmolLM2, for one sequence: its weights, its paged cache, and the six launches of each layer.
#pragma once

#include <cmath>
#include <numeric>

#include "checkpoint.hpp"

namespace smollm2 {

using fusejit::DType;
using fusejit::Tensor;

inline constexpr int kMostTokens = 16;  // in one step
inline constexpr int kPageSize = 16;

class Model {
 public:
  // `ops` is from the config that `fusejit init` wrote. The cache gets room for so many `positions`.
  Model(const Gpu& gpu, Checkpoint& checkpoint, const fusejit::Deployment& ops, int positions)
      : gpu_(gpu),
        qkv_proj_(ops.op("decode.qkv_proj")),
        rotate_and_cache_(ops.op("attn.qkv")),
        attention_(ops.op("decode.attention")),
        o_proj_(ops.op("decode.o_proj")),
        gate_up_proj_(ops.op("decode.gate_up_proj")),
        down_proj_(ops.op("decode.down_proj")),
        lm_head_(ops.op("decode.lm_head")),
        embedding_(checkpoint.load(gpu, "model.embed_tokens.weight")),
        final_norm_(checkpoint.load(gpu, "model.norm.weight")),
        head_(checkpoint.has("lm_head.weight") ? checkpoint.load(gpu, "lm_head.weight") : embedding_),
        heads_(checkpoint.config.at("num_attention_heads")),
        kv_heads_(checkpoint.config.value("num_key_value_heads", heads_)),
        head_dim_(checkpoint.config.value("head_dim", embedding_.shape[1] / heads_)),
        pages_((positions + kPageSize - 1) / kPageSize) {
    for (int i = 0; i < checkpoint.config.at("num_hidden_layers"); ++i) {
      const auto load = [&](const char* name) {
        return checkpoint.load(gpu, "model.layers." + std::to_string(i) + "." + name + ".weight");
      };
      const auto cache = [&] { return gpu.allocate(DType::bf16, {pages_, kPageSize, kv_heads_, head_dim_}); };
      layers_.push_back({load("input_layernorm"), load("self_attn.q_proj"), load("self_attn.k_proj"),
                         load("self_attn.v_proj"), load("self_attn.o_proj"), load("post_attention_layernorm"),
                         load("mlp.gate_proj"), load("mlp.up_proj"), load("mlp.down_proj"), cache(), cache()});
    }
    inner_ = gpu.allocate(DType::bf16, {kMostTokens, checkpoint.config.at("intermediate_size").get<int>()});
    fill_rotary_tables(checkpoint.config);
    // A server would take pages from a pool as its sequences grow. Any order will do, so here it is the reverse.
    std::iota(page_order_.rbegin(), page_order_.rend(), 0);
    gpu.upload(block_table_, page_order_);
  }

  [[nodiscard]] std::int64_t vocabulary() const { return embedding_.shape[0]; }

  // All that differs from one step to the next goes to device memory here, so that one graph serves every step.
  void feed(std::span<const int> tokens) {
    const std::size_t row_bytes = embedding_.shape[1] * fusejit::size_of(DType::bf16);
    std::vector<int> positions;
    std::vector<int> slots;
    for (const int token : tokens) {
      if (token < 0 || token >= vocabulary()) throw std::runtime_error("there is no token " + std::to_string(token));
      CUDA(cuMemcpyDtoDAsync, address_of(hidden_) + positions.size() * row_bytes,
           address_of(embedding_) + token * row_bytes, row_bytes, gpu_.stream);
      slots.push_back(page_order_.at(length_ / kPageSize) * kPageSize + length_ % kPageSize);
      positions.push_back(length_++);
    }
    gpu_.upload(positions_, positions);
    gpu_.upload(slots_, slots);
    gpu_.upload(lengths_, std::vector{length_});
  }

  // Takes the tokens that were last fed through the model, and leaves the logits of the last.
  void enqueue(int tokens) const {
    const Tensor hidden = rows(hidden_, 0, tokens);
    const Tensor inner = rows(inner_, 0, tokens);
    const Tensor queries{queries_.data, DType::bf16, {1, tokens, heads_, head_dim_}};
    // The rotation reads the queries, keys and values where the product left them, side by side in each row.
    const auto heads = [&](std::int64_t first, std::int64_t count) {
      return Tensor{element_at(projected_, first * head_dim_),
                    DType::bf16,
                    {tokens, count, head_dim_},
                    {projected_.shape[1], head_dim_, 1}};
    };
    for (const Layer& layer : layers_) {
      qkv_proj_.launch(fusejit::LinearArgs{.x = hidden,
                                           .weight = layer.q,
                                           .weight2 = layer.k,
                                           .weight3 = layer.v,
                                           .norm_weight = layer.input_norm,
                                           .y = rows(projected_, 0, tokens)},
                       gpu_.stream);
      rotate_and_cache_.launch({.x = heads(0, heads_),
                                .y = {queries_.data, DType::bf16, {tokens, heads_, head_dim_}},
                                .k = heads(heads_, kv_heads_),
                                .v = heads(heads_ + kv_heads_, kv_heads_),
                                .cos = cos_,
                                .sin = sin_,
                                .positions = {positions_.data, DType::int32, {tokens}},
                                .slots = {slots_.data, DType::int32, {tokens}},
                                .k_cache = layer.k_cache,
                                .v_cache = layer.v_cache},
                               gpu_.stream);
      attention_.launch(fusejit::AttentionArgs{.x = queries,
                                               .k = layer.k_cache,
                                               .v = layer.v_cache,
                                               .lengths = lengths_,
                                               .block_table = block_table_,
                                               .y = queries},
                        gpu_.stream);
      o_proj_.launch(
          fusejit::LinearArgs{.x = rows(queries_, 0, tokens), .weight = layer.o, .y_residual = hidden, .y = hidden},
          gpu_.stream);
      gate_up_proj_.launch(
          fusejit::LinearArgs{
              .x = hidden, .weight = layer.gate, .weight2 = layer.up, .norm_weight = layer.mlp_norm, .y = inner},
          gpu_.stream);
      down_proj_.launch(fusejit::LinearArgs{.x = inner, .weight = layer.down, .y_residual = hidden, .y = hidden},
                        gpu_.stream);
    }
    lm_head_.launch(
        fusejit::LinearArgs{
            .x = rows(hidden_, tokens - 1, 1), .weight = head_, .norm_weight = final_norm_, .y = logits_},
        gpu_.stream);
  }

  // Waits for the step.
  void read_logits(std::span<float> logits) const { gpu_.download(logits, logits_); }

 private:
  struct Layer {
    Tensor input_norm, q, k, v, o, mlp_norm, gate, up, down, k_cache, v_cache;
  };

  static void* element_at(const Tensor& tensor, std::int64_t index) {
    return std::bit_cast<void*>(address_of(tensor) + index * fusejit::size_of(tensor.dtype));
  }

  static Tensor rows(const Tensor& matrix, int first, int count) {
    return {element_at(matrix, first * matrix.shape[1]), matrix.dtype, {count, matrix.shape[1]}};
  }

  // Rounds to the nearest, and a tie to even.
  static std::uint16_t to_bf16(double value) {
    const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(value));
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  }

  // Older files have the rotation's settings at their top level.
  void fill_rotary_tables(const nlohmann::json& config) const {
    const nlohmann::json settings = config.value("rope_parameters", config);
    if (settings.value("rope_type", "default") != "default" ||
        !config.value("rope_scaling", nlohmann::json()).is_null()) {
      throw std::runtime_error("the example has no scaled rotary embedding");
    }
    std::vector<std::uint16_t> cos;
    std::vector<std::uint16_t> sin;
    for (int position = 0; position < cos_.shape[0]; ++position) {
      for (int i = 0; i < head_dim_; i += 2) {
        const double angle =
            position * std::pow(settings.value("rope_theta", 1e4), -i / static_cast<double>(head_dim_));
        cos.push_back(to_bf16(std::cos(angle)));
        sin.push_back(to_bf16(std::sin(angle)));
      }
    }
    gpu_.upload(cos_, cos);
    gpu_.upload(sin_, sin);
  }

  const Gpu& gpu_;
  fusejit::Op qkv_proj_, rotate_and_cache_, attention_, o_proj_, gate_up_proj_, down_proj_, lm_head_;

  Tensor embedding_, final_norm_, head_;
  std::vector<Layer> layers_;
  std::int64_t heads_, kv_heads_, head_dim_, pages_;
  Tensor cos_ = gpu_.allocate(DType::bf16, {pages_ * kPageSize, head_dim_ / 2});
  Tensor sin_ = gpu_.allocate(DType::bf16, cos_.shape);

  int length_ = 0;
  std::vector<int> page_order_ = std::vector<int>(pages_);
  Tensor block_table_ = gpu_.allocate(DType::int32, {1, pages_});
  Tensor lengths_ = gpu_.allocate(DType::int32, {1});
  Tensor positions_ = gpu_.allocate(DType::int32, {kMostTokens});
  Tensor slots_ = gpu_.allocate(DType::int32, {kMostTokens});  // where each token's key and value go in the cache

  Tensor hidden_ = gpu_.allocate(DType::bf16, {kMostTokens, embedding_.shape[1]});
  Tensor projected_ = gpu_.allocate(DType::bf16, {kMostTokens, (heads_ + 2 * kv_heads_) * head_dim_});
  Tensor queries_ = gpu_.allocate(DType::bf16, {kMostTokens, heads_ * head_dim_});  // and then attention's result
  Tensor inner_;
  Tensor logits_ = gpu_.allocate(DType::f32, {1, vocabulary()});
};

}  // namespace smollm2
