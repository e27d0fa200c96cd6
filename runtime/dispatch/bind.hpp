// From a launch's operands to a kernel's grid and arguments. It calls no driver, and allocates only to report an error.
#pragma once

#include <cstddef>
#include <new>

#include "runtime/dispatch/recent_layouts.hpp"
#include "runtime/planning/geometry.hpp"
#include "runtime/spec/tuning.hpp"

namespace fusejit::detail {

struct Binding {
  Geometry geometry;                                  // no blocks when there is nothing to do
  std::size_t struct_offset;                          // in the arguments, of the family's struct
  alignas(16) std::array<std::byte, 2560> arguments;  // only so many bytes are set as the op's kernels take

  // The family's struct, or the part of the arguments that starts at `offset`.
  template <class T>
  T& as(std::optional<std::size_t> offset = {}) {
    static_assert(sizeof(T) <= sizeof arguments);
    return *std::launder(reinterpret_cast<T*>(arguments.data() + offset.value_or(struct_offset)));
  }
};

// All that is known of an op before a launch. A family derives from it, and says what follows from a layout.
class BoundOp {
 public:
  virtual ~BoundOp() = default;

  // Throws ArgumentError. The caller's scratch memory is sized for the op's own capacity, so with any other, a launch
  // does without if there is too little.
  [[nodiscard]] Binding bind(const OperandList& operands, const Capacity& available) const;
  [[nodiscard]] Binding bind(const OperandList& operands) const { return bind(operands, capacity); }

  // The shape is one that the op takes.
  [[nodiscard]] virtual std::size_t scratch_bytes(const Dims& /*x_shape*/) const { return 0; }

  // Readies the arguments for each launch after the first, where the geometry has several.
  virtual void advance(Binding& /*binding*/) const {}

  // Sets all but the addresses and the scalars, in a copy of `initial_`. `aligned` is about the addresses.
  virtual void bind_layout(const OperandList& operands, const Spans& spans, bool aligned, const Capacity& available,
                           Binding& binding) const = 0;
  virtual void bind_scalars(const Scalars& scalars, Binding& binding) const = 0;
  // `scratch` is aligned to kScratchAlignment, and has the geometry's bytes.
  virtual void bind_scratch(char* /*scratch*/, Binding& /*binding*/) const {}

  // The part of the arguments that begins with the tensor's address.
  template <class T>
  T& part_for(Role role, Binding& binding) const {
    return binding.as<T>(offsets_[index_of(role)]);
  }

  const OpSpec spec;
  const Target target;
  const Choice choice;
  const Capacity capacity;  // of its own context
  const bool dependent;     // a launch may start before the kernel ahead of it ends
  const std::vector<TensorRule> rules;
  AlignmentMasks alignment_masks{};

 protected:
  BoundOp(OpSpec op_spec, Target op_target, Choice op_choice, const Capacity& gpu, std::size_t argument_bytes);

  // Says where in `initial_` a tensor's address goes, and how many elements an aligned kernel moves at once; 0 if the
  // tensor's alignment does not matter.
  void place(Role role, char*& address, int pack);

  const Scalars scalars_;  // the spec's
  Binding initial_{};      // what every launch has in common, those scalars included

 private:
  void bind_anew(const OperandList& operands, const Capacity& available, Spans& spans, Binding& binding) const;
  [[nodiscard]] char* checked_scratch(const OperandList& operands, const Spans& spans, std::size_t needed) const;

  const ScalarSet scalars_taken_;
  const std::size_t binding_bytes_;
  std::array<std::uint16_t, kRoles> offsets_{};
  mutable LayoutSlots recent_;
  mutable std::vector<std::byte> recent_bindings_;  // one for each slot
};

}  // namespace fusejit::detail
