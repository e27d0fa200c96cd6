// From the operands of sample to its kernel's arguments.
#include "runtime/dispatch/row_strides.hpp"
#include "runtime/ops/sample/pick_tokens.hpp"

namespace fusejit::detail::sample {
namespace {

using kernels::SampleArguments;

class BoundTokens final : public BoundOp {
 public:
  BoundTokens(const OpSpec& op, Target op_target, const Choice& op_choice, const Capacity& gpu)
      : BoundOp(op, op_target, op_choice, gpu, sizeof(SampleArguments)) {
    auto& arguments = initial_.as<SampleArguments>();
    place(Role::x, arguments.x.begin, 0);
    place(Role::y, arguments.y.begin, 0);
    place(Role::uniform, arguments.uniform.begin, 0);
    place(Role::row_temperature, arguments.row_temperature.begin, 0);
    place(Role::row_top_k, arguments.row_top_k.begin, 0);
    place(Role::row_top_p, arguments.row_top_p.begin, 0);
    place(Role::row_min_p, arguments.row_min_p.begin, 0);
    arguments.release_successor = spec.pdl;
    bind_scalars(scalars_, initial_);
  }

  void bind_layout(const OperandList& operands, const Spans& spans, bool /*aligned*/, const Capacity& available,
                   Binding& binding) const override {
    const Dims& x_shape = operands[Role::x].shape;
    const int last_axis = x_shape.rank() - 1;
    const std::int64_t rows = product(x_shape, 0, last_axis);
    if (rows == 0) return;
    auto& arguments = binding.as<SampleArguments>();
    arguments.width = static_cast<kernels::u32>(x_shape[last_axis]);
    arguments.wide_top_k = spec.has(Role::row_top_k) && operands[Role::row_top_k].dtype == DType::int64;
    bind_row_strides<SampleArguments>(*this, operands, spans, spec.tensors, last_axis, binding);
    binding.geometry = tokens_grid(spec, choice, rows, available, arguments);
  }

  void bind_scalars(const Scalars& scalars, Binding& binding) const override {
    auto& arguments = binding.as<SampleArguments>();
    arguments.temperature = static_cast<float>(scalars.temperature);
    arguments.top_k = static_cast<kernels::u32>(std::min<double>(scalars.top_k, kMaxWidth));
    arguments.top_p = static_cast<float>(scalars.top_p);
    arguments.min_p = static_cast<float>(scalars.min_p);
  }
};

}  // namespace

std::unique_ptr<const BoundOp> bind_tokens(const OpSpec& spec, Target target, const Choice& choice,
                                           const Capacity& capacity) {
  return std::make_unique<BoundTokens>(spec, target, choice, capacity);
}

}  // namespace fusejit::detail::sample
