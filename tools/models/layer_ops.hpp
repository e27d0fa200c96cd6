// The ops that the layers of several families of transformers have in common.
#pragma once

#include "tools/models/families.hpp"

namespace fusejit::tools {

// The attention heads of a layer.
struct HeadSizes {
  std::int64_t queries = 0;  // how many there are
  std::int64_t keys = 0;     // and as many of values
  std::int64_t width = 0;    // of each
};

// The op qkv and a rotation need heads of whole pairs. Where they are not, it leaves out the ops called `names`.
bool can_pair(ModelOps& ops, const HeadSizes& heads, std::string_view names);

// From the name that transformers or diffusers has for it. One that is not built in is an error about the key.
Activation activation_named(std::string_view key, std::string_view name);
Activation activation_in(const ModelOps& ops, std::string_view key);

detail::OpSpec with_shape(detail::OpSpec spec, const Dims& shape);
detail::OpSpec with_width(detail::OpSpec spec, std::int64_t width);
detail::OpSpec with_residual(detail::OpSpec spec);
// Each token's position picks its row of the tables.
detail::OpSpec with_rope(detail::OpSpec spec, const Rope& rope);

// `width` is that of the result.
detail::OpSpec glu_of(Activation activation, std::int64_t width);

// Stores the keys and values in a paged cache, and does nothing else.
detail::OpSpec cache_write(const HeadSizes& heads);

// With a scale for the keys, and with `has_values` one for the values.
detail::OpSpec with_fp8_cache(detail::OpSpec spec, bool has_values);

// Also with an fp8 cache, if the checkpoint has one.
void add_cache_write(ModelOps& ops, const std::string& name, const detail::OpSpec& qkv);

// What reads an op's result. A residual needs it unquantized too.
enum class Readers : std::uint8_t { product, product_and_residual };

// Also with its output in each format that the model's products take.
void add_before_product(ModelOps& ops, const std::string& name, detail::OpSpec spec,
                        Readers readers = Readers::product);

// `moe.glu`, and `moe.batched_glu` in the formats whose scales have a slab for each expert.
void add_expert_glu(ModelOps& ops, const detail::OpSpec& glu);

// `norm` and `add_norm`, each before a product.
void add_hidden_norms(ModelOps& ops, const detail::OpSpec& norm, std::int64_t width);

// These add nothing for a `width` of 0. It is the width of the result.
void add_glu(ModelOps& ops, const std::string& name, Activation activation, std::int64_t width);
void add_gated_mlp(ModelOps& ops, Activation activation, std::int64_t width);

void add_plain_mlp(ModelOps& ops, Activation activation, std::int64_t width);

}  // namespace fusejit::tools
