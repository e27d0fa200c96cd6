#include "tests/kernels/ops/drawing.hpp"

namespace fusejit::tests::qkv {
namespace {

void draw(Dice& dice, OpSpec& spec) {
  add_dynamic_axes(dice, spec, 1, 2);
  spec.shape.push_back(dice.between(1, 9));
  spec.kv_heads = dice.between(1, 5);
  draw_rope(dice, spec, /*may_have_heads=*/false);
  if (dice.one_in(5)) spec.rope.reset();
  if (!spec.rope) spec.tensors = {};
}

}  // namespace

constinit Drawing& drawing = draw;

}  // namespace fusejit::tests::qkv
