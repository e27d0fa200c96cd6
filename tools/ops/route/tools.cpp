// The trials and the tuner's choices for route.
#include "tools/ops/family.hpp"

namespace fusejit::tools::route {
namespace {

struct Tools final : FamilyTools {
  // A bias that is small beside the scores, so that rows choose differently.
  void complete_inputs(const OpSpec& spec, HostTensors& inputs, const Draw& draw) const override {
    if (!spec.has(Role::choice_bias)) return;
    HostTensor& bias = inputs.at(Role::choice_bias);
    const double spread = spec.scoring == Scoring::softmax ? 0.5 / static_cast<double>(spec.width()) : 0.1;
    bias = random_tensor(bias.dtype, bias.shape, draw.seed_for(Role::choice_bias), spread);
  }

  std::vector<Dims> trial_shapes(const detail::BoundOp& op, bool /*past_shared_memory*/, Dice& dice) const override {
    std::vector<Dims> shapes;
    for (const std::int64_t rows : {std::int64_t{1}, dice.between(2, 12), std::int64_t{5} * op.capacity.sms + 1}) {
      shapes.push_back(draw_shape(op.spec, dice, rows * op.spec.width(), 0, 1));
    }
    return shapes;
  }

  Course course_of(const detail::BoundOp& op, detail::Binding& /*binding*/) const override {
    return {{"pick_experts " + std::string(detail::name_of(op.spec.scoring))}};
  }

  [[nodiscard]] std::vector<Choice> choices(const OpSpec& /*spec*/, detail::Target /*target*/) const override {
    return {{.block_size = 32}, {.block_size = 128}, {.block_size = 256}};
  }
} constexpr kTools;

}  // namespace

constinit const FamilyTools& family_tools = kTools;

}  // namespace fusejit::tools::route
