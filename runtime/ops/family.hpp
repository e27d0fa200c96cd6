// All that the library asks of a family of ops. The bindings include this, so it names no CUDA, fmt or JSON header.
#pragma once

#include <string>

#include "runtime/spec/shapes.hpp"
#include "runtime/spec/target.hpp"

namespace fusejit::detail {

class OperandList;
struct Choice;
struct OpPlan;

// What an op of one kind may be given.
struct Kind {
  KeySet keys;
  RoleSet tensors;
  RoleSet implied;  // of those: the op has them whenever nothing stands in the way, so an entry never lists them
  int least_rank = 1;
  bool (*takes_dtype)(DType) = is_real;
};

// The functions that have a body here state the rules of the shared steps, which a family extends.
class Family {
 public:
  [[nodiscard]] virtual Kind kind(OpKind kind) const = 0;
  [[nodiscard]] virtual bool normalizes(const OpSpec& spec) const = 0;
  [[nodiscard]] virtual double default_eps(const OpSpec& /*spec*/) const { return 1e-6; }
  // Whether the op has a weight that `weight_offset` is added to.
  [[nodiscard]] virtual bool has_norm_weights(const OpSpec& spec) const;

  // Throws a ConfigError that names the key at fault, and may add tensors that the spec need not list. The spec's keys
  // apply, and its dtypes and shape are valid. The shared steps' keys are checked afterwards.
  virtual void check(OpSpec& spec) const = 0;

  // Why the op cannot have a tensor that its kind takes, or nothing.
  [[nodiscard]] virtual std::string obstacle(const OpSpec& spec, Role role) const;

  [[nodiscard]] virtual ChannelAxes channel_axes(const OpSpec& spec) const = 0;
  [[nodiscard]] virtual DType dtype_of(const OpSpec& spec, Role role) const;
  [[nodiscard]] virtual TensorRule rule_of(const OpSpec& spec, Role role) const;

  // Throws an ArgumentError if shapes that each suit their rule do not suit each other.
  virtual void check_shapes(const OpSpec& /*spec*/, const OperandList& /*operands*/) const {}

  // The input that a launch may pass in an output's place: x for y, and "<name>" for "<name>_out".
  [[nodiscard]] virtual std::optional<Role> replaced_input(Role output) const;

  // Sets the keys that follow from one of a call's tensors, unless the call has set them.
  virtual void infer_keys(OpSpec& spec, Role role, std::optional<DType> dtype, const Dims& shape) const;

  // The same op with the simplest shape and keys that give the same kernels. Tuning files list ops in this form.
  [[nodiscard]] virtual OpSpec simplest(OpSpec spec) const = 0;

  [[nodiscard]] virtual OpPlan plan(const OpSpec& spec, Target target, const Choice& choice) const = 0;

 protected:
  ~Family() = default;  // trivial, so that threads may still use a family while the process exits
};

const Family& family_of(OpKind kind);

inline Kind kind_of(OpKind kind) { return family_of(kind).kind(kind); }
inline bool normalizes(const OpSpec& spec) { return family_of(spec.kind).normalizes(spec); }
inline double default_eps(const OpSpec& spec) { return family_of(spec.kind).default_eps(spec); }
inline bool has_norm_weights(const OpSpec& spec) { return family_of(spec.kind).has_norm_weights(spec); }

// For the ops that take f16, bf16 and f32, and fit their own accesses. Both throw a ConfigError.
void refuse_f64(const OpSpec& spec);
// The warps that `choice` pins, or else `usual`.
int pinned_warps(const OpSpec& spec, const Choice& choice, int usual, int most);

inline constexpr std::int64_t kMostExperts = 1 << 20;

// For an op that has experts. With `expert_weights`, `experts_per_token` and x's last leading axis are the same number,
// and this sets the one that the spec leaves out. Throws a ConfigError.
void check_choices(OpSpec& spec);

}  // namespace fusejit::detail
