// The random inputs, the trials and the tuner's choices for sample.
#include "runtime/ops/sample/pick_tokens.hpp"
#include "tools/ops/family.hpp"

namespace fusejit::tools::sample {
namespace {

using namespace detail;

struct Tools final : FamilyTools {
  void complete_inputs(const OpSpec& spec, HostTensors& inputs, const Draw& draw) const override {
    constexpr std::int64_t kSteps = 1 << 24;
    Dice dice(draw.seed);
    const auto fill = [&](Role role, const auto& next) {
      for (std::int64_t i = 0; spec.has(role) && i < inputs.at(role).count(); ++i) inputs.at(role).set(i, next());
    };
    fill(Role::uniform, [&] { return static_cast<double>(dice.between(0, kSteps - 1)) / kSteps; });
    fill(Role::row_temperature, [&] { return dice.pick({0.0, 0.05, 0.3, 0.7, 1.0, 1.0, 40.0}); });
    fill(Role::row_top_k, [&] { return dice.pick({0, 0, 1, 7, 50, 190, 1000}); });
    fill(Role::row_top_p, [&] { return dice.pick({0.0, 0.3, 0.9, 0.99, 1.0, 1.0}); });
    fill(Role::row_min_p, [&] { return dice.pick({0.0, 0.0, 0.0, 0.02, 0.3, 1.0}); });
  }

  [[nodiscard]] std::int64_t index_bound(const OpSpec& spec, const HostTensors& inputs, Role /*role*/) const override {
    return inputs.at(Role::x).shape[spec.shape.rank() - 1];
  }

  // A row for the largest team, a few rows, and more than the GPU has SMs.
  std::vector<Dims> trial_shapes(const BoundOp& op, bool /*past_shared_memory*/, Dice& dice) const override {
    const std::int64_t sms = op.capacity.sms;
    std::vector<Dims> shapes;
    for (const auto& [rows, widest] :
         {std::array<std::int64_t, 2>{1, 8000 + 1500 * sms}, {3, 500 * sms}, {sms + 2, 300}}) {
      Dims shape = op.spec.shape;
      const std::int64_t width = op.spec.width() == kDynamic ? dice.between(widest * 3 / 4, widest) : op.spec.width();
      shape[shape.rank() - 1] = width;
      shapes.push_back(draw_shape({.shape = shape}, dice, rows * width, 0, 1));
    }
    return shapes;
  }

  Course course_of(const BoundOp& op, Binding& binding) const override {
    const std::string path = "pick_tokens ";
    return {{path + (op.spec.has(Role::uniform) ? "drawing" : "argmax"),
             path + (binding.geometry.cluster > 1 ? "cluster" : "none")}};
  }

  [[nodiscard]] std::vector<Choice> choices(const OpSpec& /*spec*/, Target /*target*/) const override {
    return {{.block_size = 512}, {.block_size = 768}, {.block_size = 1024}};
  }
} constexpr kTools;

}  // namespace

constinit const FamilyTools& family_tools = kTools;

}  // namespace fusejit::tools::sample
