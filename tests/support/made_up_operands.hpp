#pragma once

#include <bit>
#include <map>

#include "runtime/dispatch/bind.hpp"
#include "tools/reference/random_inputs.hpp"

namespace fusejit::tests {

// Packed tensors with no memory behind them, far apart, each `offset` elements past an aligned address.
class MadeUpOperands {
 public:
  MadeUpOperands(const detail::BoundOp& op, const Dims& x_shape, std::size_t offset) {
    constexpr std::uintptr_t kApart = std::uintptr_t{1} << 44;
    constexpr std::int64_t kChosenSize = 16;  // of a table or a cache
    std::uintptr_t address = kApart;
    list.scratch = {std::bit_cast<void*>(address), kApart};
    for (const detail::TensorRule& rule : op.rules) {
      address += kApart;
      const std::int64_t chosen = rule.fit == detail::Fit::any_broadcast ? 1 : kChosenSize;
      list.add(rule.role,
               tensors_[rule.role] = {std::bit_cast<void*>(address + offset * size_of(rule.dtype)), rule.dtype,
                                      tools::with_dynamic_sizes(sizes_by(rule.shape, x_shape), chosen),
                                      sizes_by(rule.strides, x_shape)});
    }
  }

  detail::OperandList list;

 private:
  std::map<detail::Role, Tensor> tensors_;
};

}  // namespace fusejit::tests
