#include "tests/kernels/ops/drawing.hpp"

namespace fusejit::tests::route {
namespace {

void draw(Dice& dice, OpSpec& spec) {
  if (spec.dtype == DType::f64) spec.dtype = DType::bf16;
  const std::int64_t groups = dice.pick({1, 1, 2, 3, 8, 32});
  const std::int64_t in_group = dice.between(1, dice.pick({8, 64, 300, 2048}) / groups + 1) % (2048 / groups) + 1;
  add_dynamic_axes(dice, spec, 0, 2);
  spec.shape.push_back(groups * in_group);
  if (groups > 1) {
    spec.groups = groups;
    spec.top_groups = dice.between(1, groups);
    spec.scores_per_group = static_cast<int>(dice.between(1, std::min<std::int64_t>(in_group, 2)));
  }
  const std::int64_t running = std::max<std::int64_t>(spec.top_groups, 1) * in_group;
  spec.experts_per_token = dice.between(1, std::min<std::int64_t>(running, dice.pick({8, 32})));
  spec.scoring = dice.any<Scoring>();
  spec.renormalize = !dice.one_in(3);
  if (dice.one_in(2)) spec.factor = 2.5;
}

}  // namespace

constinit Drawing& drawing = draw;

}  // namespace fusejit::tests::route
