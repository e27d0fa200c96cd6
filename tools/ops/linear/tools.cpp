// The random inputs, the trials and the tuner's choices for linear.
#include "runtime/ops/linear/stream_weights.hpp"
#include "tools/ops/family.hpp"

namespace fusejit::tools::linear {
namespace {

using namespace detail;

struct Tools final : FamilyTools {
  // As a model's weights do, these keep the results of order 1.
  void complete_inputs(const OpSpec& spec, HostTensors& inputs, const Draw& draw) const override {
    for (const detail::linear::WeightRow& row : detail::linear::weights_of(spec)) {
      HostTensor& weight = inputs.at(row.weight);
      weight = random_tensor(spec.dtype, weight.shape, draw.seed_for(row.weight), 1 / std::sqrt(spec.width()));
    }
  }

  // One row, a few, and more than a block takes.
  std::vector<Dims> trial_shapes(const BoundOp& op, bool /*past_shared_memory*/, Dice& dice) const override {
    std::vector<Dims> shapes;
    for (const std::int64_t rows : {std::int64_t{1}, dice.between(2, 12), dice.between(17, 31)}) {
      shapes.push_back(draw_shape(op.spec, dice, rows * op.spec.width(), 0, 1));
    }
    return shapes;
  }

  Route route_of(const BoundOp& op, Binding& binding) const override {
    const auto& arguments = binding.as<kernels::LinearArguments>();
    const OpPlan plan = plan_of(op.spec, op.target, op.choice);
    const std::string path = "stream_weights ";
    Paths paths{path + plan.kernels[binding.geometry.kernel].variant};
    if (arguments.span < detail::linear::sizes_of(op.spec, op.target, op.choice).chunks) paths.insert(path + "reread");
    if (arguments.group_panels * arguments.sharers.value < arguments.panels) paths.insert(path + "groups");
    return {paths};
  }

  [[nodiscard]] std::vector<Choice> choices(const OpSpec& /*spec*/, Target /*target*/) const override {
    return {{.block_size = 128}, {.block_size = 256}, {.block_size = 512}};
  }
} constexpr kTools;

}  // namespace

constinit const FamilyTools& family_tools = kTools;

}  // namespace fusejit::tools::linear
