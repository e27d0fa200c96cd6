// The op attention, for a few queries over a cache. docs/attention.md has the meaning of each field.
#pragma once

#include <fusejit/op.hpp>
#include <fusejit/spec.hpp>

namespace fusejit {

template <>
struct Spec<OpKind::attention> {
  std::string name{};
  DType dtype = DType::f32;
  Dims shape{};  // [sequences, queries, heads, D]
  std::int64_t kv_heads = 0;

  // Optional inputs, and the optional output.
  bool lengths = false;
  bool block_table = false;
  bool mask = false;
  bool sinks = false;
  bool k_scale = false;
  bool v_scale = false;
  bool lse = false;

  std::optional<double> softmax_scale{};  // default: 1 / sqrt(D)
  double softcap = 0;
  std::optional<std::int64_t> window{};
  std::optional<DType> cache_dtype{};
  std::optional<DType> mask_dtype{};
  std::optional<DType> param_dtype{};  // of the sinks

  LaunchPins launch{};
  bool pdl = true;
};

using Attention = Spec<OpKind::attention>;

// Give exactly the tensors that the op was made with. A scalar that is left out keeps the spec's value.
struct AttentionArgs {
  Tensor x{};
  Tensor k{};
  Tensor v{};
  Tensor lengths{};
  Tensor block_table{};
  Tensor mask{};
  Tensor sinks{};
  Tensor k_scale{};
  Tensor v_scale{};

  Tensor y{};
  Tensor lse{};

  Scratch scratch{};

  std::optional<double> softmax_scale{};
  std::optional<double> softcap{};
};

template <>
inline constexpr bool kIsFamilyArgs<AttentionArgs> = true;

}  // namespace fusejit
