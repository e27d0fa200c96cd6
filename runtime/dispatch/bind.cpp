#include "runtime/dispatch/bind.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "runtime/dispatch/overlap.hpp"
#include "runtime/support/text.hpp"

namespace fusejit::detail {
namespace {

// An op with one shape may still meet several strides, as when it serves both queries and keys.
constexpr std::size_t kFixedShapeLayouts = 2;

std::size_t bytes_in(const Scratch& scratch) { return scratch.data != nullptr ? scratch.bytes : 0; }

}  // namespace

BoundOp::BoundOp(OpSpec op_spec, Target op_target, Choice op_choice, const Capacity& gpu, std::size_t argument_bytes)
    : spec(std::move(op_spec)),
      target(op_target),
      choice(op_choice),
      capacity(gpu),
      dependent(spec.pdl && target.has_dependent_launch()),
      rules(rules_of(spec)),
      scalars_(default_scalars(spec)),
      scalars_taken_(scalars_taken(spec)),
      binding_bytes_(offsetof(Binding, arguments) + argument_bytes),
      recent_(spec.tensors, std::ranges::count(spec.shape, kDynamic) == 0 ? kFixedShapeLayouts : LayoutSlots::kMost),
      recent_bindings_(recent_.size() * binding_bytes_) {}

void BoundOp::place(Role role, char*& address, int pack) {
  offsets_[index_of(role)] = reinterpret_cast<std::byte*>(&address) - initial_.arguments.data();
  if (pack == 0) return;
  const DType dtype = dtype_of(spec, role);
  const int bytes = pack * static_cast<int>(size_of(dtype)) / values_in_element(dtype);
  alignment_masks[index_of(role)] = std::min(bytes, target.widest_access()) - 1;
}

[[gnu::noinline]] void BoundOp::bind_anew(const OperandList& operands, const Capacity& available, Spans& spans,
                                          Binding& binding) const {
  check_layout(spec, rules, operands, spans);
  std::uintptr_t stray_bits = 0;
  for (const Role role : spec.tensors) stray_bits |= spans[role].begin & alignment_masks[index_of(role)];
  std::memcpy(static_cast<void*>(&binding), &initial_, binding_bytes_);
  bind_layout(operands, spans, stray_bits == 0, available, binding);
  if (binding.geometry.blocks > std::numeric_limits<int>::max()) {
    refuse_argument("x", "has shape {}, which needs over 2^31 blocks; launch it in parts",
                    to_string(operands[Role::x].shape));
  }
  if (stray_bits != 0 || &available != &capacity) return;
  if (const int slot = recent_.replace(operands, spans); slot != LayoutSlots::kNone) {
    std::memcpy(&recent_bindings_[slot * binding_bytes_], &binding, binding_bytes_);
    recent_.publish(slot);
  }
}

[[gnu::noinline]] char* BoundOp::checked_scratch(const OperandList& operands, const Spans& spans,
                                                 std::size_t needed) const {
  if (bytes_in(operands.scratch) < needed) {
    refuse_argument("scratch", "has {} bytes; x of shape {} needs {}, as scratch_bytes() says",
                    bytes_in(operands.scratch), to_string(operands[Role::x].shape), needed);
  }
  const auto begin = reinterpret_cast<std::uintptr_t>(operands.scratch.data);
  check_scratch_overlap(spec, spans, {begin, begin + needed});
  return static_cast<char*>(operands.scratch.data) + -begin % kScratchAlignment;
}

Binding BoundOp::bind(const OperandList& operands, const Capacity& available) const {
  check_presence(spec, operands);
  Spans spans;
  Binding binding;
  const bool own = &available == &capacity;
  if (const int slot = own ? recent_.find(operands, alignment_masks, spans) : LayoutSlots::kNone;
      slot != LayoutSlots::kNone) {
    std::memcpy(static_cast<void*>(&binding), &recent_bindings_[slot * binding_bytes_], binding_bytes_);
    recent_.release(slot);
  } else {
    bind_anew(operands, available, spans, binding);
  }
  check_overlaps(spec, operands, spans);

  const Geometry& geometry = binding.geometry;
  if (geometry.scratch_bytes > bytes_in(operands.scratch) && (!own || geometry.may_forgo_scratch)) {
    bind_anew(operands, available.without_scratch(), spans, binding);
  }
  if (operands.scalars().any() || !operands.epilogue_scalars.empty()) {
    bind_scalars(overridden_scalars(spec, scalars_, scalars_taken_, operands), binding);
  }
  for (const Role role : spec.tensors) {
    std::memcpy(&binding.arguments[offsets_[index_of(role)]], &spans[role].begin, sizeof(char*));
  }
  if (geometry.scratch_bytes != 0) bind_scratch(checked_scratch(operands, spans, geometry.scratch_bytes), binding);
  return binding;
}

}  // namespace fusejit::detail
