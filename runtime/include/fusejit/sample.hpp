// The op sample, which picks a token from each row of logits. docs/sample.md has the meaning of each field.
#pragma once

#include <fusejit/op.hpp>
#include <fusejit/spec.hpp>

namespace fusejit {

template <>
struct Spec<OpKind::sample> {
  std::string name{};
  DType dtype = DType::f32;
  Dims shape{};  // [rows..., V]

  // Optional inputs. Without `uniform` the op is an argmax. Each of the others takes the place of a setting.
  bool uniform = false;
  bool row_temperature = false;
  bool row_top_k = false;
  bool row_top_p = false;
  bool row_min_p = false;

  std::optional<double> temperature{};  // default: 1, or 0 without `uniform`
  std::int64_t top_k = 0;
  double top_p = 1;
  double min_p = 0;

  LaunchPins launch{};
  bool pdl = true;
};

using Sample = Spec<OpKind::sample>;

// Give exactly the tensors that the op was made with. A scalar that is left out keeps the spec's value.
struct SampleArgs {
  Tensor x{};
  Tensor uniform{};
  Tensor row_temperature{};
  Tensor row_top_k{};
  Tensor row_top_p{};
  Tensor row_min_p{};

  Tensor y{};

  std::optional<double> temperature{};
  std::optional<std::int64_t> top_k{};
  std::optional<double> top_p{};
  std::optional<double> min_p{};
};

template <>
inline constexpr bool kIsFamilyArgs<SampleArgs> = true;

}  // namespace fusejit
