// All that the library asks of a family of ops. The bindings include this, so it names no CUDA, fmt or JSON header.
#pragma once

#include <string>

#include "runtime/spec/shapes.hpp"
#include "runtime/spec/target.hpp"

namespace fusejit::detail {

struct Choice;
struct OpPlan;

// What an op of one kind may be given.
struct Kind {
  KeySet keys;
  RoleSet tensors;
  RoleSet implied;  // of those: the op has them whenever nothing stands in the way, so an entry never lists them
  int least_rank = 1;
  double eps = 0;  // the default
};

// The functions that have a body here state the rules of the shared steps, which a family extends.
class Family {
 public:
  [[nodiscard]] virtual Kind kind(OpKind kind) const = 0;
  [[nodiscard]] virtual bool normalizes(const OpSpec& spec) const = 0;

  // Throws a ConfigError that names the key at fault, and may add tensors that the spec need not list. The spec's keys
  // apply, and its dtypes and shape are valid. The shared steps' keys are checked afterwards.
  virtual void check(OpSpec& spec) const = 0;

  // Why the op cannot have a tensor that its kind takes, or nothing.
  [[nodiscard]] virtual std::string obstacle(const OpSpec& spec, Role role) const;

  [[nodiscard]] virtual ChannelAxes channel_axes(const OpSpec& spec) const = 0;
  [[nodiscard]] virtual TensorRule rule_of(const OpSpec& spec, Role role) const;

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

}  // namespace fusejit::detail
