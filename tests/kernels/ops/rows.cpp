#include "tests/kernels/ops/drawing.hpp"

namespace fusejit::tests::rows {
namespace {

std::int64_t random_width(Dice& dice) {
  const auto scale = dice.pick<std::int64_t>({8, 64, 300, 2000, 9000, 40000, 150000});
  const auto step = dice.pick<std::int64_t>({1, 1, 2, 4, 8, 32, 128, 256});
  return step * dice.between(1, std::max<std::int64_t>(scale / step, 1));
}

void draw(Dice& dice, OpSpec& spec) {
  if (spec.kind == OpKind::activation) spec.activation = Activation::silu;
  if (spec.kind == OpKind::group_norm) {
    spec.groups = dice.pick<std::int64_t>({1, 2, 3, 8, 32, 70});
    spec.layout = dice.any<Layout>();
    spec.residual_broadcast = dice.one_in(4) ? ResidualBroadcast::none : dice.any<ResidualBroadcast>();
    add_dynamic_axes(dice, spec, 1, spec.layout == Layout::channels_last ? 4 : 1);
    spec.shape.push_back(spec.groups * dice.pick<std::int64_t>({1, 2, 3, 4, 7, 10, 16, 30, 40, 129, 256}));
    spec.tensors.add(detail::Role::residual, spec.residual_broadcast != ResidualBroadcast::none);
    if (spec.layout == Layout::channels_first) add_dynamic_axes(dice, spec, 0, 3);
  } else if (detail::key_applies("rope", spec.kind) && dice.one_in(3)) {
    add_dynamic_axes(dice, spec, 0, 3);
    draw_rope(dice, spec, /*may_have_heads=*/true);
  } else if (detail::key_applies("axis", spec.kind) && dice.one_in(spec.kind == OpKind::l2_norm ? 2 : 4)) {
    add_dynamic_axes(dice, spec, 0, 2);
    spec.axis = spec.shape.rank();
    spec.shape.push_back(dice.between(1, dice.pick({4, 100, 3000, 30000})));
    add_dynamic_axes(dice, spec, 1, 2);
  } else {
    add_dynamic_axes(dice, spec, 0, 3);
    if (detail::key_applies("begin_axis", spec.kind) && dice.one_in(5)) {
      spec.begin_axis = spec.shape.rank();
      spec.shape.push_back(dice.between(1, 5));
    } else if (detail::key_applies("experts_per_token", spec.kind) && dice.one_in(3)) {
      spec.tensors.add(detail::Role::expert_weights);
      spec.shape.push_back(dice.pick({1, 2, 4, 8, 10}));
      if (dice.one_in(3)) spec.num_experts = dice.between(1, 9);
    }
    spec.shape.push_back(random_width(dice));
  }
}

}  // namespace

constinit Drawing& drawing = draw;

}  // namespace fusejit::tests::rows
