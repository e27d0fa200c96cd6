// The one schedule of pointwise. map.cuh explains it.
#pragma once

#include <fusejit/ops/pointwise/arguments.cuh>

#include "runtime/dispatch/bind.hpp"
#include "runtime/planning/plan.hpp"
#include "runtime/spec/expression.hpp"

namespace fusejit::detail::pointwise {

inline constexpr int kAnyAlignment = 0;  // the kernels' numbers in the plan
inline constexpr int kAligned = 1;
inline constexpr std::int64_t kLongestAxis = (std::int64_t{1} << 31) - 1;

struct MapPlan {
  Expression expression;
  int pack;
  int block;
  RoleSet in_packs;  // the tensors that a thread reads or writes a pack of, at its own place
  std::vector<std::uint64_t> numbers;

  [[nodiscard]] std::size_t argument_bytes(const OpSpec& spec) const {
    return spec.tensors.count() * sizeof(kernels::Strided) + sizeof(kernels::MapArguments) + 8 * numbers.size();
  }
};

OpPlan plan_map(const OpSpec& spec, Target target, const Choice& choice);
std::unique_ptr<const BoundOp> bind_map(const OpSpec& spec, Target target, const Choice& choice, const MapPlan& plan,
                                        const Capacity& capacity);

}  // namespace fusejit::detail::pointwise
