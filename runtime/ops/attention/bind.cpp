// From the operands of attention to its kernels' arguments.
#include "runtime/ops/attention/stream_keys.hpp"

namespace fusejit::detail::attention {
namespace {

using kernels::AttentionArguments;

class BoundKeys final : public BoundOp {
 public:
  BoundKeys(const OpSpec& op, Target op_target, const Choice& op_choice, KeysPlan plan, const Capacity& gpu)
      : BoundOp(op, op_target, op_choice, gpu, sizeof(AttentionArguments)), plan_(std::move(plan)) {
    auto& arguments = initial_.as<AttentionArguments>();
    const auto place_pieces = [&](Role role, kernels::StridedTensor& tensor) {
      place(role, tensor.begin, kAccessBytes / static_cast<int>(size_of(dtype_of(spec, role))));
    };
    place_pieces(Role::x, arguments.x);
    place_pieces(Role::k, arguments.caches[0]);
    place_pieces(Role::v, arguments.caches[1]);
    place(Role::y, arguments.y.begin, 0);
    place(Role::lengths, arguments.lengths.begin, 0);
    place(Role::block_table, arguments.block_table.begin, 0);
    place(Role::mask, arguments.mask.begin, 0);
    place(Role::lse, arguments.lse, 0);
    place(Role::sinks, arguments.sinks, 0);
    place(Role::k_scale, arguments.k_scale, 0);
    place(Role::v_scale, arguments.v_scale, 0);
    arguments.kv_heads = make_divisor(spec.kv_heads);
    arguments.release_successor = spec.pdl;
    bind_scalars(scalars_, initial_);
  }

  // For the longest cache, and for either kernel's units.
  [[nodiscard]] std::size_t scratch_bytes(const Dims& x_shape) const override {
    if (product(x_shape) == 0) return 0;
    AttentionArguments unused{};
    const Extents longest = extents_of(x_shape, std::int64_t{1} << 30);
    return std::max(keys_grid(plan_, longest, true, capacity, unused).scratch_bytes,
                    keys_grid(plan_, longest, false, capacity, unused).scratch_bytes);
  }

  void bind_layout(const OperandList& operands, const Spans& /*spans*/, bool aligned, const Capacity& available,
                   Binding& binding) const override {
    constexpr RoleSet kStrided{Role::x, Role::y, Role::k, Role::v, Role::lengths, Role::block_table, Role::mask};
    const Dims& x_shape = operands[Role::x].shape;
    if (product(x_shape) == 0) return;
    auto& arguments = binding.as<AttentionArguments>();
    for (const Role role : spec.tensors.among(kStrided)) {
      auto& strides = part_for<kernels::StridedTensor>(role, binding).strides;
      for (int axis = 0; axis < 4; ++axis) strides[axis] = bytes_along(operands[role], axis);
      aligned &= ((strides[0] | strides[1] | strides[2]) & alignment_masks[index_of(role)]) == 0;
    }
    const Dims& cache = operands[Role::k].shape;
    const std::int64_t group_heads = x_shape[kHeadAxis] / spec.kv_heads;
    arguments.group_heads = make_divisor(group_heads);
    arguments.page = make_divisor(cache[1]);
    arguments.blocks = static_cast<kernels::u32>(cache[0]);
    arguments.queries = static_cast<int>(x_shape[1]);
    arguments.keys = static_cast<int>(keys_of(spec, operands));
    arguments.window = static_cast<int>(std::min<std::int64_t>(spec.window.value_or(arguments.keys), arguments.keys));
    arguments.wide_lengths = spec.has(Role::lengths) && operands[Role::lengths].dtype == DType::int64;
    arguments.wide_table = spec.has(Role::block_table) && operands[Role::block_table].dtype == DType::int64;
    arguments.mask_rows_differ = (group_heads > 1 && arguments.mask.strides[1] != 0) || arguments.mask.strides[2] != 0;

    binding.geometry = keys_grid(plan_, extents_of(x_shape, arguments.keys), aligned, available, arguments);
    if (dependent && arguments.is_brief) arguments.early_blocks = first_wave(binding.geometry, available);
  }

  void bind_scalars(const Scalars& scalars, Binding& binding) const override {
    auto& arguments = binding.as<AttentionArguments>();
    arguments.softmax_scale = static_cast<float>(scalars.softmax_scale / (scalars.softcap != 0 ? scalars.softcap : 1));
    arguments.softcap = static_cast<float>(scalars.softcap);
  }

  void bind_scratch(char* scratch, Binding& binding) const override {
    binding.as<AttentionArguments>().scratch = scratch;
  }

  void advance(Binding& binding) const override { binding.as<AttentionArguments>().phase = kernels::Phase::apply; }

 private:
  [[nodiscard]] Extents extents_of(const Dims& x_shape, std::int64_t keys) const {
    const std::int64_t queries = x_shape[1];
    return {x_shape[0] * spec.kv_heads, queries * divide_up(x_shape[kHeadAxis], spec.kv_heads),
            std::min(std::min(spec.window.value_or(keys), keys) + queries - 1, keys)};
  }

  KeysPlan plan_;
};

}  // namespace

std::unique_ptr<const BoundOp> bind_keys(const OpSpec& spec, Target target, const Choice& choice, const KeysPlan& plan,
                                         const Capacity& capacity) {
  return std::make_unique<BoundKeys>(spec, target, choice, plan, capacity);
}

}  // namespace fusejit::detail::attention
