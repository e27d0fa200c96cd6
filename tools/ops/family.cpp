#include "tools/ops/family.hpp"

#include <cmath>

#include "runtime/spec/rope.hpp"
#include "tools/gpu/session.hpp"
#include "tools/reference/row_counts.hpp"

namespace fusejit::tools {

FUSEJIT_DEFINE_BY_FAMILY(const Reference, reference_of, reference)
FUSEJIT_DEFINE_BY_FAMILY(const FamilyTools, tools_of, family_tools)

HostTensors compute_reference(const OpSpec& spec, const HostTensors& inputs) {
  return reference_of(spec.kind).compute(spec, inputs);
}

Verdict check_against_reference(const OpSpec& spec, const HostTensors& inputs, const HostTensors& outputs,
                                const RowFilter& wanted) {
  return reference_of(spec.kind).judge(spec, inputs, outputs, wanted);
}

HostTensors zero_outputs(const OpSpec& spec, const HostTensors& inputs) {
  HostTensors outputs;
  for (const Role role : spec.tensors.among(detail::kShapedOutputs)) {
    outputs[role] = {dtype_of(spec, role), shape_of(spec, role, inputs.at(Role::x).shape)};
  }
  return outputs;
}

void FamilyTools::poison_unread(const OpSpec& spec, HostTensors& inputs) const {
  fill_dead_rows(spec, inputs, inputs, DeviceBuffer::kPoison);
}

Dims FamilyTools::shape_with(const OpSpec& spec, std::int64_t size) const {
  return with_dynamic_sizes(spec.shape, size);
}

std::int64_t FamilyTools::index_bound(const OpSpec& spec, const HostTensors& inputs, Role role) const {
  if (role == Role::experts) return spec.num_experts;
  return role == Role::positions ? inputs.at(Role::cos).shape[0] : inputs.at(Role::x).shape[1];
}

std::int64_t FamilyTools::touched(const OpSpec& spec, const HostTensors& inputs, Role role) const {
  if (!detail::kInputs.has(role)) return detail::product(shape_of(spec, role, inputs.at(Role::x).shape));
  const HostTensor& tensor = inputs.at(role);
  if (!detail::kAngles.has(role) || !spec.has(Role::positions)) return detail::product(tensor.shape);
  return std::min(tensor.count(), inputs.at(Role::positions).count() * tensor.shape[1]);
}

std::vector<int> packs_to_try(const OpSpec& spec, int planned) {
  std::vector<int> packs;
  for (const int pack : std::set{std::min(planned, spec.widest_pack()), spec.widest_pack() / 2, spec.widest_pack()}) {
    if (pack >= spec.shortest_pack() && (!spec.rope || rope_allows_pack(spec, pack))) packs.push_back(pack);
  }
  return packs;
}

void draw_choices(const OpSpec& spec, HostTensors& inputs, const Draw& draw) {
  Dice dice(draw.seed);
  std::set<std::int64_t> of_token;
  for (std::int64_t i = 0; spec.has(Role::experts) && i < inputs.at(Role::experts).count(); ++i) {
    if (i % spec.experts_per_token == 0 || std::ssize(of_token) == spec.num_experts) of_token.clear();
    std::int64_t expert = dice.between(0, spec.num_experts - 1);
    while (!of_token.insert(expert).second) expert = (expert + 1) % spec.num_experts;
    inputs.at(Role::experts).set(i, static_cast<double>(expert));
  }
  if (!spec.has(Role::expert_weights)) return;
  HostTensor& weights = inputs.at(Role::expert_weights);
  weights = random_tensor(weights.dtype, weights.shape, draw.seed_for(Role::expert_weights),
                          1 / std::sqrt(spec.experts_per_token));
}

void poison_slices(HostTensor& tensor, const std::vector<bool>& is_read) {
  for (std::size_t slice = 0; slice < is_read.size(); ++slice) {
    const std::size_t bytes = tensor.bytes.size() / is_read.size();
    if (!is_read[slice]) tensor.bytes.replace(slice * bytes, bytes, bytes, static_cast<char>(DeviceBuffer::kPoison));
  }
}

Dice dice_for(const OpSpec& spec) { return Dice(std::hash<std::string>{}(spec.name)); }

Dims draw_shape(const OpSpec& spec, Dice& dice, std::int64_t elements, int first_axis, std::int64_t least_fixed) {
  Dims shape = spec.shape;
  auto open = std::count(shape.begin() + first_axis, shape.end(), kDynamic);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] != kDynamic) continue;
    const double room =
        static_cast<double>(elements) / static_cast<double>(std::max(detail::product(shape), least_fixed));
    const auto even_share = static_cast<std::int64_t>(std::ceil(std::pow(room, 1.0 / static_cast<double>(open))));
    shape[axis] = axis < first_axis ? 1 : (--open == 0 ? even_share : dice.between(1, even_share));
  }
  return shape;
}

std::vector<Dims> trial_shapes(const detail::BoundOp& op, bool past_shared_memory, Dice& dice) {
  std::vector<Dims> shapes = tools_of(op.spec.kind).trial_shapes(op, past_shared_memory, dice);
  shapes.erase(std::ranges::unique(shapes).begin(), shapes.end());
  return shapes;
}

}  // namespace fusejit::tools
