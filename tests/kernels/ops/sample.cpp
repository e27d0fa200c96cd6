#include "tests/kernels/ops/drawing.hpp"

namespace fusejit::tests::sample {
namespace {

void draw(Dice& dice, OpSpec& spec) {
  if (spec.dtype == DType::f64) spec.dtype = DType::bf16;
  add_dynamic_axes(dice, spec, 1, 2);
  spec.shape.push_back(dice.one_in(2) ? kDynamic : dice.between(1, dice.pick({9, 700, 9000})));
  if (dice.one_in(4)) return;
  spec.tensors.add(detail::Role::uniform);
  if (dice.one_in(2)) spec.temperature = dice.pick({0.1, 0.7, 3.0});
  if (dice.one_in(2)) spec.top_k = dice.pick({2, 50, 150, 600});
  if (dice.one_in(2)) spec.top_p = dice.pick({0.2, 0.9});
  if (dice.one_in(3)) spec.min_p = 0.05;
}

}  // namespace

constinit Drawing& drawing = draw;

}  // namespace fusejit::tests::sample
