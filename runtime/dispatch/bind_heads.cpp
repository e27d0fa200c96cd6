#include "runtime/dispatch/bind_heads.hpp"

#include "runtime/dispatch/overrides.hpp"
#include "runtime/dispatch/row_strides.hpp"

namespace fusejit::detail {
namespace {

using kernels::HeadArguments;

constexpr RoleSet kHeadTensors{Role::x, Role::k, Role::v, Role::y, Role::k_out};
constexpr RoleSet kByToken = kHeadTensors | kAngles | RoleSet{Role::positions, Role::slots};

kernels::HeadMatrix& head_matrix_of(HeadArguments& arguments, Role role) {
  if (kOutputs.has(role)) return arguments.results[role == Role::y ? kernels::kQueries : kernels::kKeys];
  return arguments.sources[role == Role::x ? kernels::kQueries : (role == Role::k ? kernels::kKeys : kernels::kValues)];
}

kernels::Matrix& token_matrix_of(HeadArguments& arguments, Role role) {
  if (kHeadTensors.has(role)) return head_matrix_of(arguments, role).tokens;
  if (kAngles.has(role)) return arguments.tables[role == Role::cos ? 0 : 1];
  return role == Role::slots ? arguments.slots : arguments.positions;
}

// Fills in a launch's strides, and notes whether they all suit the aligned kernels.
class HeadBinder {
 public:
  HeadBinder(const BoundOp& op, const LaunchArgs& args, const Spans& spans, HeadArguments& arguments)
      : op_(op),
        spec_(op.spec),
        args_(args),
        spans_(spans),
        arguments_(arguments),
        head_axis_(args.x.shape.rank() - 2) {}

  void bind_tokens() {
    const RoleSet roles = spec_.tensors.among(kByToken);
    bind_row_strides(spec_, args_, spans_, roles, head_axis_, arguments_,
                     [&](Role role) -> kernels::Matrix& { return token_matrix_of(arguments_, role); });
    for (const Role role : roles) {
      const kernels::Matrix& matrix = token_matrix_of(arguments_, role);
      note(role, matrix.byte_strides[0] | matrix.byte_strides[1] | matrix.byte_strides[2]);
      if (kHeadTensors.has(role)) head_matrix_of(arguments_, role).head_stride = stride(role, head_axis_);
    }
    arguments_.wide_positions = args_.positions.dtype == DType::int64;
    arguments_.wide_slots = args_.slots.dtype == DType::int64;
    if (!spec_.rope) return;
    arguments_.angles = angle_tables(spec_, args_);
    if (!has_aligned_angles(arguments_.angles, op_.alignment_masks[index_of(Role::cos)])) stray_bits_ = 1;
  }

  void bind_weight(Role role, kernels::HeadWeight& weight) {
    if (spec_.has(role)) weight = {nullptr, op_.plan.width * element_bytes(tensor_of(args_, role))};
  }

  void bind_cache(Role role, kernels::PagedCache& cache) {
    if (!spec_.has(role)) return;
    const Dims& shape = tensor_of(args_, role).shape;
    cache = {nullptr, stride(role, 0), stride(role, 1), stride(role, 2), nullptr};
    arguments_.places = static_cast<kernels::u32>(shape[0] * shape[1]);
    arguments_.page = make_divisor(shape[1]);
  }

  [[nodiscard]] bool is_aligned() const { return stray_bits_ == 0; }

 private:
  std::int64_t note(Role role, std::int64_t bytes) {
    stray_bits_ |= bytes & op_.alignment_masks[index_of(role)];
    return bytes;
  }

  std::int64_t stride(Role role, int axis) {
    return spans_[role].begin == 0 ? 0 : note(role, bytes_along(tensor_of(args_, role), axis));
  }

  const BoundOp& op_;
  const OpSpec& spec_;
  const LaunchArgs& args_;
  const Spans& spans_;
  HeadArguments& arguments_;
  int head_axis_;
  std::int64_t stray_bits_ = 0;
};

void bind_norm_scalars(const BoundOp& op, const LaunchArgs& args, HeadArguments& arguments) {
  const Scalars scalars = overrides_scalars(args) ? overridden_scalars(op.spec, op.scalars, args) : op.scalars;
  if (op.spec.dtype == DType::f64) {
    arguments.scalars.f64 = {scalars.eps, scalars.weight_offset};
  } else {
    arguments.scalars.f32 = {static_cast<float>(scalars.eps), static_cast<float>(scalars.weight_offset)};
  }
}

// All but the addresses and the scalars. `aligned` is about the addresses.
HeadBinding bind_layout(const BoundOp& op, const LaunchArgs& args, const Spans& spans, bool aligned) {
  const OpSpec& spec = op.spec;
  HeadBinding binding;
  HeadArguments& arguments = binding.arguments;
  const int head_axis = args.x.shape.rank() - 2;
  const std::int64_t tokens = product(args.x.shape, 0, head_axis);
  if (tokens == 0) return binding;
  const std::int64_t value_heads = spec.has(Role::v) ? spec.kv_heads : 0;
  if (args.x.shape[head_axis] + spec.kv_heads + value_heads > kMaxHeadsInLaunch / tokens) {
    refuse_argument("x", "has shape {}, which makes 2^31 heads or more; launch it in parts", to_string(args.x.shape));
  }
  arguments.heads = {static_cast<int>(args.x.shape[head_axis]), static_cast<int>(spec.kv_heads),
                     static_cast<int>(value_heads)};

  HeadBinder binder(op, args, spans, arguments);
  binder.bind_tokens();
  binder.bind_weight(Role::weight, arguments.weights[kernels::kQueries]);
  binder.bind_weight(Role::k_weight, arguments.weights[kernels::kKeys]);
  binder.bind_cache(Role::k_cache, arguments.caches[0]);
  binder.bind_cache(Role::v_cache, arguments.caches[1]);

  binding.geometry = heads_geometry(op.plan, tokens, aligned && binder.is_aligned(), op.capacity, arguments);
  arguments.release_successor = spec.pdl;
  if (spec.pdl && op.plan.target.has_dependent_launch()) {
    arguments.early_blocks = first_wave(binding.geometry, kernels::Link::none, op.capacity);
  }
  return binding;
}

void bind_addresses(const OpSpec& spec, const Spans& spans, HeadArguments& arguments) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): device addresses
  const auto address = [&](Role role) { return spec.has(role) ? reinterpret_cast<char*>(spans[role].begin) : nullptr; };
  for (const Role role : spec.tensors.among(kByToken)) token_matrix_of(arguments, role).begin = address(role);
  arguments.weights[kernels::kQueries].begin = address(Role::weight);
  arguments.weights[kernels::kKeys].begin = address(Role::k_weight);
  arguments.caches[0].begin = address(Role::k_cache);
  arguments.caches[0].scale = address(Role::k_scale);
  arguments.caches[1].begin = address(Role::v_cache);
  arguments.caches[1].scale = address(Role::v_scale);
}

}  // namespace

HeadBinding bind_heads(const BoundOp& op, const LaunchArgs& args) {
  Spans spans;
  HeadBinding binding = check_and_bind(op, *op.recent_heads, args, spans,
                                       [&](bool aligned) { return bind_layout(op, args, spans, aligned); });
  bind_norm_scalars(op, args, binding.arguments);
  bind_addresses(op.spec, spans, binding.arguments);
  return binding;
}

}  // namespace fusejit::detail
