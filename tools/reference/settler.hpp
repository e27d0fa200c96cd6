// What becomes of a value that the reference has computed: it is written into an output, or that output is judged by
// it.
#pragma once

#include <array>

#include "runtime/spec/scalars.hpp"
#include "tools/reference/accuracy.hpp"

namespace fusejit::tools {

// More than f32 arithmetic can move a value of order 1.
constexpr double kNoise = 4e-6;

// How far to lean, from -1 to 1 times kNoise, in each rounding that no output shows.
struct Lean {
  double mean = 0;
  double rstd = 0;
  double normalized = 0;
  double partner = 0;  // the normalized value that a rotation mixes in
};

using TensorsByRole = std::array<const HostTensor*, detail::kRoles>;

class Settler {
 public:
  // `results` holds the outputs among `tensors`, to be written. It is null when they are judged.
  Settler(const OpSpec& spec, const detail::Scalars& scalars, const TensorsByRole& tensors, HostTensors* results)
      : spec_(spec), scalars_(scalars), tensors_(tensors), results_(results) {}

  // Of the codes that come next.
  void use_scale(double scale) { units_per_code_ = scale / scalars_.multiplier; }

  // Writes or judges one element of an output, and returns the value that it holds. `want(lean)` computes it or, for
  // the scale of a block format, the block's largest magnitude.
  template <class Want>
  double settle(Role role, std::int64_t index, const Want& want) {
    const HostTensor& tensor = *tensors_[detail::index_of(role)];
    const bool codes = role != Role::scale && detail::is_code(tensor.dtype);
    if (results_ != nullptr) {
      const double value = want({});
      results_->at(role).set(index, codes ? to_code(value) : (is_block_scale(role) ? to_block_scale(value) : value));
      return tensor.get(index);
    }
    const double got = tensor.get(index);
    Deviation best = deviation(role, tensor.dtype, got, want({}));
    const bool may_lean = (size_of(spec_.dtype) == 2 && (spec_.round_stats || spec_.round_before_weight)) ||
                          role == Role::scale || !spec_.after.empty();
    // Near zero the full noise is several of f16's steps, and would pass over the nearest neighbour.
    for (const double reach : {1.0, 0.5, 0.25}) {
      for (int i = 0; may_lean && best.share >= 1 && i < (spec_.rope ? 81 : 27); ++i) {
        const auto lean = [&](int place) {
          const int way = i / place % 3 - 1;
          return reach * way;
        };
        const Deviation other = deviation(role, tensor.dtype, got, want({lean(1), lean(3), lean(9), lean(27)}));
        if (other.share < best.share) best = other;
      }
    }
    accuracies[detail::index_of(role)].codes = codes;
    accuracies[detail::index_of(role)].include(index, best);
    return got;
  }

  std::array<Accuracy, detail::kRoles> accuracies;

 private:
  [[nodiscard]] bool is_block_scale(Role role) const { return role == Role::scale && spec_.has_block_format(); }
  [[nodiscard]] double to_block_scale(double amax) const;
  [[nodiscard]] Deviation block_scale_deviation(double got, double amax) const;
  [[nodiscard]] double to_code(double v) const;
  [[nodiscard]] Deviation deviation(Role role, DType dtype, double got, double want) const;

  const OpSpec& spec_;
  const detail::Scalars& scalars_;
  const TensorsByRole& tensors_;
  HostTensors* results_;
  double units_per_code_ = 1;
};

}  // namespace fusejit::tools
