// The trials and the tuner's choices for pointwise.
#include "runtime/ops/pointwise/map.hpp"
#include "runtime/spec/operands.hpp"
#include "tools/ops/family.hpp"

namespace fusejit::tools::pointwise {
namespace {

using detail::Site;
using detail::Term;

constexpr std::int64_t kTableLength = 5;  // random integers fall on either side of its range, too

struct Tools final : FamilyTools {
  void complete_inputs(const OpSpec& spec, HostTensors& inputs, const Draw& draw) const override {
    for (const Role role : expression_of(spec, Site::expression).tensors(Term::Kind::at)) {
      const Dims shape = with_dynamic_sizes(shape_of(spec, role, inputs.at(Role::x).shape), kTableLength);
      inputs[role] = random_tensor(dtype_of(spec, role), shape, draw.seed_for(role));
    }
  }

  [[nodiscard]] bool is_batch_invariant(const OpSpec& spec) const override {
    const detail::Expression expression = expression_of(spec, Site::expression);
    return !expression.has(Term::Kind::index) && !expression.has(Term::Kind::size) && !expression.has(Term::Kind::at);
  }

  std::vector<Dims> trial_shapes(const detail::BoundOp& op, bool /*past_shared_memory*/, Dice& dice) const override {
    const int last = op.spec.shape.rank() - 1;
    Dims whole = draw_shape(op.spec, dice, op.capacity.sms * kElementsPerSm / 16, 0, 1);
    if (op.spec.shape[last] == kDynamic) whole[last] = detail::round_up(whole[last], 16);
    return {draw_shape(op.spec, dice, 7, 0, 1), draw_shape(op.spec, dice, 3000, 0, 1), whole};
  }

  Course course_of(const detail::BoundOp& /*op*/, detail::Binding& binding) const override {
    const auto& arguments = binding.as<kernels::MapArguments>();
    if (binding.geometry.kernel == detail::pointwise::kAligned) return {{"map aligned"}};
    return {{arguments.tile_axis >= 0 ? "map in tiles" : (arguments.step > 1 ? "map by elements" : "map by packs")}};
  }

  [[nodiscard]] std::vector<Choice> choices(const OpSpec& spec, detail::Target /*target*/) const override {
    std::vector<Choice> choices;
    for (const int block : {128, 256, 512}) {
      for (const int pack : {0, spec.widest_pack()}) choices.push_back({.pack_size = pack, .block_size = block});
    }
    return choices;
  }
} constexpr kTools;

}  // namespace

constinit const FamilyTools& family_tools = kTools;

}  // namespace fusejit::tools::pointwise
