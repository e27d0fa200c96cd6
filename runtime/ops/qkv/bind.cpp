// From the operands of qkv to its kernels' arguments.
#include "runtime/dispatch/row_strides.hpp"
#include "runtime/ops/qkv/heads.hpp"
#include "runtime/spec/rope.hpp"

namespace fusejit::detail::qkv {
namespace {

using kernels::HeadArguments;

// The kernel numbers its shares in 31 bits, and steps a little past the last.
constexpr std::int64_t kMaxHeadsInLaunch = (std::int64_t{1} << 31) - (1 << 20);

constexpr RoleSet kHeadTensors{Role::x, Role::k, Role::v, Role::y, Role::k_out};
constexpr RoleSet kByToken = kHeadTensors | kAngles | kDestinations | RoleSet{Role::positions};

class BoundHeads final : public BoundOp {
 public:
  BoundHeads(const OpSpec& op, Target op_target, const Choice& op_choice, HeadsPlan plan, const Capacity& gpu)
      : BoundOp(op, op_target, op_choice, gpu, sizeof(HeadArguments)), plan_(std::move(plan)) {
    auto& arguments = initial_.as<HeadArguments>();
    for (int i = 0; const Role role : {Role::x, Role::k, Role::v}) {
      place(role, arguments.sources[i++].tokens.begin, plan_.pack);
    }
    for (const int i : {0, 1}) {
      place(i == 0 ? Role::y : Role::k_out, arguments.results[i].tokens.begin, plan_.pack);
      place(i == 0 ? Role::weight : Role::k_weight, arguments.weights[i].begin, plan_.pack);
      place(i == 0 ? Role::k_cache : Role::v_cache, arguments.caches[i].begin, plan_.pack);
      place(i == 0 ? Role::k_scale : Role::v_scale, arguments.caches[i].scale, 0);
      place(i == 0 ? Role::cos : Role::sin, arguments.tables[i].begin,
            spec.rope ? rotation_of(spec).angles_in(plan_.pack) : 0);
    }
    for (const Role role : kDestinations) place(role, arguments.slots.begin, 0);
    place(Role::positions, arguments.positions.begin, 0);
    for (const Role role : spec.tensors.among(kParameters)) {
      part_for<kernels::HeadWeight>(role, initial_).head_stride =
          spec.width() * static_cast<int>(size_of(dtype_of(spec, role)));
    }
    arguments.heads = {0, static_cast<int>(spec.kv_heads), spec.has(Role::v) ? static_cast<int>(spec.kv_heads) : 0};
    arguments.release_successor = spec.pdl;
    bind_scalars(scalars_, initial_);
  }

  void bind_layout(const OperandList& operands, const Spans& spans, bool aligned, const Capacity& available,
                   Binding& binding) const override {
    auto& arguments = binding.as<HeadArguments>();
    const Dims& x_shape = operands[Role::x].shape;
    const int head_axis = x_shape.rank() - 2;
    const std::int64_t tokens = product(x_shape, 0, head_axis);
    if (tokens == 0) return;
    if (x_shape[head_axis] + arguments.heads[kernels::kKeys] + arguments.heads[kernels::kValues] >
        kMaxHeadsInLaunch / tokens) {
      refuse_argument("x", "has shape {}, which makes 2^31 heads or more; launch it in parts", to_string(x_shape));
    }
    arguments.heads[kernels::kQueries] = static_cast<int>(x_shape[head_axis]);
    arguments.wide_positions = spec.has(Role::positions) && operands[Role::positions].dtype == DType::int64;
    for (const Role role : spec.tensors.among(kDestinations)) {
      arguments.wide_slots = operands[role].dtype == DType::int64;
    }

    aligned &=
        bind_row_strides<HeadArguments>(*this, operands, spans, spec.tensors.among(kByToken), head_axis, binding);
    const auto stride = [&](Role role, int axis) {
      const std::int64_t bytes = spans[role].begin == 0 ? 0 : bytes_along(operands[role], axis);
      aligned &= (bytes & alignment_masks[index_of(role)]) == 0;
      return bytes;
    };
    for (const Role role : spec.tensors.among(kHeadTensors)) {
      part_for<kernels::HeadMatrix>(role, binding).head_stride = stride(role, head_axis);
    }
    for (const Role role : spec.tensors.among(kCaches)) {
      const Dims& shape = operands[role].shape;
      part_for<kernels::PagedCache>(role, binding) = {nullptr, stride(role, 0), stride(role, 1), stride(role, 2),
                                                      nullptr};
      arguments.slot_bound = static_cast<kernels::u32>(spec.has(Role::places) ? shape[1] : shape[0] * shape[1]);
      arguments.per_block = make_divisor(spec.has(Role::places) ? x_shape[1] : shape[1]);
    }

    binding.geometry = heads_grid(plan_, tokens, aligned, available, arguments);
    if (dependent) arguments.early_blocks = first_wave(binding.geometry, available);
  }

  void bind_scalars(const Scalars& scalars, Binding& binding) const override {
    auto& either = binding.as<HeadArguments>().scalars;
    if (spec.dtype == DType::f64) {
      either.f64 = {scalars.eps, scalars.weight_offset};
    } else {
      either.f32 = {static_cast<float>(scalars.eps), static_cast<float>(scalars.weight_offset)};
    }
  }

 private:
  HeadsPlan plan_;
};

}  // namespace

std::unique_ptr<const BoundOp> bind_heads(const OpSpec& spec, Target target, const Choice& choice,
                                          const HeadsPlan& plan, const Capacity& capacity) {
  return std::make_unique<BoundHeads>(spec, target, choice, plan, capacity);
}

}  // namespace fusejit::detail::qkv
