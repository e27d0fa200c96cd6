// The products and the attention of a decoder, for a few tokens at a time. Their names begin with "decode.".
#pragma once

#include "tools/models/layer_ops.hpp"

namespace fusejit::tools {

// Where a layer's norms are, relative to its attention and its MLP.
enum class Norms : std::uint8_t { before, before_and_after, after };

// A matrix as the checkpoint has it.
struct Projection {
  std::int64_t outputs;
  bool has_bias = false;
};

detail::OpSpec product_of(std::int64_t inputs, const std::vector<Projection>& projections);
// `norm` is an RMS norm with a weight, or a layer norm with a weight and a bias.
detail::OpSpec after_norm(const detail::OpSpec& norm, detail::OpSpec product);

// Over a paged cache.
detail::OpSpec attention_of(const HeadSizes& heads);

class DecodeStep {
 public:
  // Adds the output head. `transposed` is for the weights of the layers.
  DecodeStep(ModelOps& ops, detail::OpSpec norm, std::int64_t hidden, Norms norms = Norms::before,
             bool transposed = false);

  // A product also for each format of the checkpoint's weights. An op that the library refuses is left out, with the
  // reason.
  void add(std::string_view name, const detail::OpSpec& spec);
  void leave_out(std::string_view names, std::string_view reason);

  // The products that start and end a branch of a layer, with what they can take of its norms and its residual.
  void add_entry(std::string_view name, const std::vector<Projection>& projections);
  void add_exit(std::string_view name, std::int64_t inputs, bool has_bias = false);

  // `qkv_proj` from three weights, and `o_proj`.
  void add_projections(const HeadSizes& heads, bool qkv_bias, bool o_bias);
  // Also with an fp8 cache, if the checkpoint has one, and with the `window` if that is not 0.
  void add_attention(const detail::OpSpec& attention, std::int64_t window = 0);

  // These add nothing for an `inner` width of 0. With `joined`, one weight has the gates and then the values.
  void add_gated_mlp(Activation activation, std::int64_t inner, bool has_bias = false, bool joined = false);
  void add_plain_mlp(Activation activation, std::int64_t inner, bool has_bias = false);
  void add_shared_expert(Activation activation, std::int64_t inner, bool has_bias);

  [[nodiscard]] const detail::OpSpec& norm() const { return norm_; }
  // What add_entry() adds.
  [[nodiscard]] detail::OpSpec entry_of(const std::vector<Projection>& projections) const;

 private:
  ModelOps& ops_;
  detail::OpSpec norm_;
  std::int64_t hidden_;
  Norms norms_;
  bool transposed_;
};

}  // namespace fusejit::tools
