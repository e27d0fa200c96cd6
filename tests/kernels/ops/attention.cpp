#include "tests/kernels/ops/drawing.hpp"

namespace fusejit::tests::attention {
namespace {

void draw(Dice& dice, OpSpec& spec) {
  if (spec.dtype == DType::f64) spec.dtype = DType::bf16;
  const auto step = dice.pick<std::int64_t>({2, 8, 16, 32, 64});
  spec.kv_heads = dice.between(1, 4);
  spec.shape = {kDynamic, kDynamic, dice.one_in(4) ? kDynamic : spec.kv_heads * dice.pick({1, 1, 3, 4, 7, 12, 20}),
                step * dice.between(1, 256 / step)};
  if (dice.one_in(3)) spec.softcap = 3;
  if (dice.one_in(3)) spec.softmax_scale = 0.1;
  if (dice.one_in(3)) spec.window = dice.between(1, 70);
  spec.tensors.add(detail::Role::lengths, spec.window.has_value());
  if (dice.one_in(3)) spec.mask_dtype = dice.pick({spec.dtype, DType::f32});
  spec.tensors.add(detail::Role::mask, spec.mask_dtype.has_value());
}

}  // namespace

constinit Drawing& drawing = draw;

}  // namespace fusejit::tests::attention
