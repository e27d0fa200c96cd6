// How a family's random ops begin. random_spec() then tries every shared option on them.
#pragma once

#include "tests/kernels/cases.hpp"

namespace fusejit::tests {

// Makes a valid op of a spec that has its kind and dtype.
using Drawing = void(Dice& dice, OpSpec& spec);
Drawing& drawing_of(OpKind kind);

inline void add_dynamic_axes(Dice& dice, OpSpec& spec, std::int64_t least, std::int64_t most) {
  for (std::int64_t left = dice.between(least, most); left > 0; --left) spec.shape.push_back(kDynamic);
}

// Also gives the shape its last axis.
void draw_rope(Dice& dice, OpSpec& spec, bool may_have_heads);

}  // namespace fusejit::tests
