// All that the command and the tests ask of a family of ops.
#pragma once

#include <set>
#include <string>

#include "runtime/dispatch/bind.hpp"
#include "tools/reference/accuracy.hpp"
#include "tools/reference/random_inputs.hpp"
#include "tools/trials/dice.hpp"

namespace fusejit::tools {

// Says which rows to judge. Null is for all of them.
using RowFilter = std::function<bool(std::int64_t row)>;

// docs/ops.md in float64 on the CPU. The inputs must suit the op, and include what its caches hold before the launch.
// An epilogue may cause a NoReference. The rows that `row_counts` leaves out are zero.
HostTensors compute_reference(const OpSpec& spec, const HostTensors& inputs);

// A value that is rounded on the way (residual_out, a scale) is checked first, and the rest is computed from
// it. Where such a rounding is not among the outputs, and is too close to call, either neighbour will do. The
// padding of scales must be zero.
Verdict check_against_reference(const OpSpec& spec, const HostTensors& inputs, const HostTensors& outputs,
                                const RowFilter& wanted = nullptr);

// A family's forms of those two, which share no code with the kernels.
struct Reference {
  decltype(compute_reference)* compute;
  decltype(check_against_reference)* judge;
};

// For compute(): the outputs whose shapes follow from x's.
HostTensors zero_outputs(const OpSpec& spec, const HostTensors& inputs);

using detail::Choice;
using Paths = std::set<std::string>;  // such as "wide_row trailing cluster", to show what was covered

struct Course {
  Paths paths;
  std::string_view summing{};  // launches that differ in this sum in different orders; empty if it suits any
};

// The functions that have a body serve the shared steps' tensors.
class FamilyTools {
 public:
  // Adds the tensors whose sizes are the caller's to random inputs, and replaces what should not be standard normal.
  virtual void complete_inputs(const OpSpec& /*spec*/, HostTensors& /*inputs*/, const Draw& /*draw*/) const {}
  // Puts NaN in the parts of the inputs that must not reach the outputs.
  virtual void poison_unread(const OpSpec& spec, HostTensors& inputs) const;
  // A shape of x with `size`, or the next that the op takes, for each -1.
  [[nodiscard]] virtual Dims shape_with(const OpSpec& spec, std::int64_t size) const;
  // Whether a row's bits depend neither on the other rows nor on the pointers' alignment, up to kMaxInvariantWidth.
  [[nodiscard]] virtual bool is_batch_invariant(const OpSpec& spec) const { return channel_axes(spec).trailing; }
  // The least index that is out of range.
  [[nodiscard]] virtual std::int64_t index_bound(const OpSpec& spec, const HostTensors& inputs, Role role) const;
  // Whether a negative index counts from that bound, so that -1 is in range.
  [[nodiscard]] virtual bool counts_from_end(Role /*role*/) const { return false; }
  // The elements of a tensor that a launch reads or writes, if all rows are live.
  [[nodiscard]] virtual std::int64_t touched(const OpSpec& spec, const HostTensors& inputs, Role role) const;

  // Shapes of x from a few elements to enough to fill the op's GPU; with `past_shared_memory`, also some with units
  // that are too large to stay on the chip.
  virtual std::vector<Dims> trial_shapes(const detail::BoundOp& op, bool past_shared_memory, Dice& dice) const = 0;
  virtual Course course_of(const detail::BoundOp& op, detail::Binding& binding) const = 0;

  // For the tuner to time, beside the planner's own. Some may give the same kernels.
  [[nodiscard]] virtual std::vector<Choice> choices(const OpSpec& spec, detail::Target target) const = 0;

 protected:
  ~FamilyTools() = default;
};

const FamilyTools& tools_of(OpKind kind);

// For choices(): the planner's pack and those of 16 and 32 bytes, where the op allows them.
std::vector<int> packs_to_try(const OpSpec& spec, int planned);

// For complete_inputs(): what a router would give, where the op takes it. A token's experts differ as far as there are
// enough, and their weights keep the sum of order 1.
void draw_choices(const OpSpec& spec, HostTensors& inputs, const Draw& draw);

// For poison_unread(): cuts the tensor into a slice for each flag, and puts NaN in those that are not read.
void poison_slices(HostTensor& tensor, const std::vector<bool>& is_read);

// Seeded by the op's name, so that an op's trials are the same every time.
Dice dice_for(const OpSpec& spec);

// Enough elements to keep an SM busy.
inline constexpr std::int64_t kElementsPerSm = 20000;

// Gives the -1 axes from `first_axis` on random sizes, for about `elements` in all; earlier ones get 1. Fixed axes
// count as at least `least_fixed` elements, which spares narrow ops millions of rows.
Dims draw_shape(const OpSpec& spec, Dice& dice, std::int64_t elements, int first_axis = 0,
                std::int64_t least_fixed = 64);

// Those of the op's family, without repeats.
std::vector<Dims> trial_shapes(const detail::BoundOp& op, bool past_shared_memory, Dice& dice);

}  // namespace fusejit::tools
