// The op route, which picks each token's experts and their weights. docs/experts.md has the meaning of each field.
#pragma once

#include <fusejit/op.hpp>
#include <fusejit/spec.hpp>

namespace fusejit {

enum class Scoring : std::uint8_t { softmax, sigmoid };

template <>
struct Spec<OpKind::route> {
  std::string name{};
  DType dtype = DType::f32;
  Dims shape{};  // [rows..., E]

  std::int64_t experts_per_token = 0;
  Scoring scoring = Scoring::softmax;
  bool choice_bias = false;  // an optional input
  std::optional<DType> param_dtype{};

  std::int64_t groups = 0;
  std::int64_t top_groups = 0;
  int scores_per_group = 1;

  bool renormalize = false;
  std::optional<double> eps{};
  double factor = 1;
  std::optional<DType> y_dtype{};

  LaunchPins launch{};
  bool pdl = true;
};

using Route = Spec<OpKind::route>;

// Give exactly the tensors that the op was made with. A scalar that is left out keeps the spec's value.
struct RouteArgs {
  Tensor x{};
  Tensor choice_bias{};

  Tensor y{};  // the weights
  Tensor indices{};

  std::optional<double> eps{};
  std::optional<double> factor{};
};

template <>
inline constexpr bool kIsFamilyArgs<RouteArgs> = true;

}  // namespace fusejit
