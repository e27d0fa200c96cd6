// From the operands of pointwise to its kernels' arguments.
#include <utility>

#include "runtime/ops/pointwise/map.hpp"

namespace fusejit::detail::pointwise {
namespace {

using kernels::MapArguments;
using kernels::Strided;

constexpr int kTileLog2 = 4;      // a warp then takes two packs of 16 rows, which is whole sectors along both axes
constexpr int kMostRepeats = 16;  // more could leave too few threads

class BoundMap final : public BoundOp {
 public:
  BoundMap(const OpSpec& op, Target op_target, const Choice& op_choice, const MapPlan& plan, const Capacity& gpu)
      : BoundOp(op, op_target, op_choice, gpu, plan.argument_bytes(op)),
        pack_(plan.pack),
        block_(plan.block),
        last_(spec.shape.rank() - 1),
        in_packs_(plan.in_packs),
        reached_(plan.expression.tensors(Term::Kind::tensor) | plan.expression.tensors(Term::Kind::at) | in_packs_),
        names_axes_(plan.expression.has(Term::Kind::index) || plan.expression.has(Term::Kind::size)) {
    for (std::size_t offset = 0; const Role role : spec.tensors) {
      place(role, initial_.as<Strided>(offset).begin, in_packs_.has(role) ? pack_ : 0);
      initial_.struct_offset = offset += sizeof(Strided);
    }
    auto& arguments = initial_.as<MapArguments>();
    arguments.release_successor = spec.pdl;
    for (kernels::Repeat& repeat : arguments.repeats.items) repeat.count = 1;
    std::ranges::copy(std::as_bytes(std::span(plan.numbers)),
                      &initial_.arguments[initial_.struct_offset + sizeof(MapArguments)]);
  }

  void bind_layout(const OperandList& operands, const Spans& spans, bool /*aligned*/, const Capacity& /*available*/,
                   Binding& binding) const override {
    Dims shape = operands[Role::x].shape;
    if (product(shape) == 0) return;
    for (const Role role : reached_) {
      const Tensor& tensor = operands[role];
      auto& strided = part_for<Strided>(role, binding);
      for (int axis = 0; axis < tensor.shape.rank(); ++axis) strided.byte_strides[axis] = bytes_along(tensor, axis);
      for (int axis = 0; axis < tensor.shape.rank() - shape.rank(); ++axis) {
        strided.lengths[axis] = static_cast<kernels::u32>(tensor.shape[axis]);
      }
    }
    auto& arguments = binding.as<MapArguments>();
    if (!names_axes_) {
      lengthen_rows(operands, shape, binding);
      take_repeats(operands, shape, binding);
    }
    const bool keeps_rows = names_axes_ || shape[last_] % pack_ == 0;  // as the aligned kernel's kPerRow needs
    if (!keeps_rows) find_whole_packs(operands, shape, binding);

    const bool all_packed = mark_packed(operands, spans, binding);
    const std::int64_t packs = divide_up(shape[last_], pack_);
    const bool aligned = all_packed && shape[last_] % pack_ == 0 && keeps_rows;
    arguments.tile_axis = aligned ? -1 : tile_axis(operands, shape, binding);
    arguments.step = 1;
    if (arguments.tile_axis >= 0) {
      arguments.tile_log2 = std::min(kTileLog2, floor_log2(shape[arguments.tile_axis]));
    } else if (!part_for<Strided>(Role::y, binding).is_packed) {
      arguments.step = static_cast<kernels::u32>(packs);
      for (const Role role : in_packs_) part_for<Strided>(role, binding).is_packed = false;
    }
    arguments.threads = std::int64_t{1} << arguments.tile_log2;
    for (int axis = 0; axis <= last_; ++axis) {
      const std::int64_t run = axis == last_ ? pack_ : (axis == arguments.tile_axis ? 1 << arguments.tile_log2 : 1);
      arguments.sizes[axis] = static_cast<kernels::u32>(shape[axis]);
      arguments.counts[axis] = make_divisor(divide_up(shape[axis], run));
      arguments.threads *= arguments.counts[axis].value;
    }
    binding.geometry = {aligned ? kAligned : kAnyAlignment, block_, divide_up(arguments.threads, block_)};
  }

  void bind_scalars(const Scalars& /*scalars*/, Binding& /*binding*/) const override {}

 private:
  // Along one of x's axes.
  kernels::i64& stride(const OperandList& operands, Role role, int axis, Binding& binding) const {
    return part_for<Strided>(role, binding).byte_strides[operands[role].shape.rank() - 1 - last_ + axis];
  }

  // In bytes, from the end of a row to the start of the next along this axis.
  std::int64_t gap(const OperandList& operands, Role role, int axis, const Dims& shape, Binding& binding) const {
    return stride(operands, role, axis, binding) - stride(operands, role, last_, binding) * shape[last_];
  }

  void join(const OperandList& operands, int axis, Dims& shape, Binding& binding) const {
    shape[last_] *= std::exchange(shape[axis], 1);
    for (const Role role : reached_) stride(operands, role, axis, binding) = 0;
  }

  // Moves into the last axis each axis before it along which every tensor's rows run on.
  void lengthen_rows(const OperandList& operands, Dims& shape, Binding& binding) const {
    for (int axis = last_ - 1; axis >= 0 && shape[last_] > 1; --axis) {
      for (const Role role : reached_) {
        const bool runs_on = gap(operands, role, axis, shape, binding) == 0;
        if (shape[axis] != 1 && (!runs_on || shape[axis] * shape[last_] > kLongestAxis)) return;
      }
      join(operands, axis, shape, binding);
    }
  }

  void take_repeats(const OperandList& operands, Dims& shape, Binding& binding) const {
    std::int64_t total = 1;
    for (int axis = last_ - 1, taken = 0; axis >= 0 && taken < kernels::kMostRepeatedAxes; --axis) {
      bool varies = false;
      for (const Role role : reached_ - RoleSet{Role::y}) varies |= stride(operands, role, axis, binding) != 0;
      if (varies || shape[axis] == 1 || total * shape[axis] > kMostRepeats) continue;
      total *= shape[axis];
      binding.as<MapArguments>().repeats[taken++] = {stride(operands, Role::y, axis, binding),
                                                     static_cast<kernels::u32>(std::exchange(shape[axis], 1))};
    }
  }

  // For rows that end inside a pack. A transposed input's axis becomes the last, if that has whole packs.
  void find_whole_packs(const OperandList& operands, Dims& shape, Binding& binding) const {
    const int axis = tile_axis(operands, shape, binding);
    if (axis < 0) return join_lines(operands, shape, binding);
    if (shape[axis] % pack_ != 0) return;
    std::swap(shape[axis], shape[last_]);
    for (const Role role : reached_) {
      std::swap(stride(operands, role, axis, binding), stride(operands, role, last_, binding));
    }
  }

  // Moves one more axis into the last, if y's rows run on along it. Then y's packs need not end with a row.
  void join_lines(const OperandList& operands, Dims& shape, Binding& binding) const {
    int axis = last_ - 1;
    while (axis >= 0 && shape[axis] == 1) --axis;
    if (axis < 0 || gap(operands, Role::y, axis, shape, binding) != 0) return;
    if (shape[axis] * shape[last_] > kLongestAxis) return;
    for (const Role role : reached_) {
      part_for<Strided>(role, binding).line_gap = gap(operands, role, axis, shape, binding);
    }
    binding.as<MapArguments>().line = make_divisor(shape[last_]);
    join(operands, axis, shape, binding);
  }

  // Returns whether all are.
  bool mark_packed(const OperandList& operands, const Spans& spans, Binding& binding) const {
    bool all = true;
    for (const Role role : in_packs_) {
      auto& strided = part_for<Strided>(role, binding);
      auto bits = static_cast<std::int64_t>(spans[role].begin);
      for (int axis = 0; axis < last_; ++axis) bits |= strided.byte_strides[axis];
      strided.is_packed = (bits & alignment_masks[index_of(role)]) == 0 && strided.line_gap == 0 &&
                          strided.byte_strides[last_] == element_bytes(operands[role]);
      all = all && strided.is_packed;
    }
    return all;
  }

  // The axis along which a tensor's elements are adjacent, if that is not the last. Otherwise -1. A broadcast one
  // does not count, since the caches hold it.
  int tile_axis(const OperandList& operands, const Dims& shape, Binding& binding) const {
    for (const Role role : in_packs_) {
      const auto& strides = part_for<Strided>(role, binding).byte_strides;
      const std::int64_t size = element_bytes(operands[role]);
      int adjacent = -1;
      bool is_broadcast = false;
      for (int axis = 0; axis < last_; ++axis) {
        if (shape[axis] > 1 && strides[axis] == size) adjacent = axis;
        is_broadcast |= shape[axis] > 1 && strides[axis] == 0;
      }
      if (adjacent >= 0 && strides[last_] > size && !is_broadcast) return adjacent;
    }
    return -1;
  }

  int pack_;
  int block_;
  int last_;  // axis
  RoleSet in_packs_;
  RoleSet reached_;  // all but an x that only gives the shape
  bool names_axes_;
};

}  // namespace

std::unique_ptr<const BoundOp> bind_map(const OpSpec& spec, Target target, const Choice& choice, const MapPlan& plan,
                                        const Capacity& capacity) {
  return std::make_unique<BoundMap>(spec, target, choice, plan, capacity);
}

}  // namespace fusejit::detail::pointwise
