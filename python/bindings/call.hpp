#pragma once

#include <array>
#include <fusejit/op.hpp>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "python/bindings/framework.hpp"
#include "runtime/api/other_contexts.hpp"
#include "runtime/spec/roles.hpp"

namespace fusejit::python {

std::optional<detail::Role> role_named(std::string_view name);

// False if no scalar that a launch may override has that name.
bool set_number(LaunchArgs& args, std::string_view name, nb::handle value);

// Of the scalars that a launch may override.
nb::tuple number_names();

// Raises KeyError if there is none.
nb::object x_of(const nb::dict& arguments);

// An op, with what a launch on one shape of x must allocate.
struct ShapedOp {
  struct Output {
    NamedTensor layout;
    detail::Role role;
    nb::str name;
    nb::object allocator;  // may be null: see Framework::allocator()
  };

  ShapedOp(Op prepared, std::shared_ptr<detail::OtherContexts> others, const Dims& shape);

  // Puts the outputs in the order of these names, and finds their allocators.
  void prepare_to_repeat(const Framework& framework, const std::vector<std::string>& order);

  Op op;
  std::shared_ptr<detail::OtherContexts> other_contexts;
  std::vector<Output> outputs;  // y first. The caches are not among them
  std::size_t scratch_bytes;
};

// The arguments of one launch, as they are gathered from Python's. The caller holds the GIL.
class Call {
 public:
  Call(const Framework& framework, nb::handle x);

  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] const Tensor& x() const { return args_.x; }

  // The outputs that came as plain bytes, since CuPy has no fp8. They stand for the codes that the op writes.
  [[nodiscard]] detail::RoleSet untyped() const { return untyped_; }
  [[nodiscard]] bool clamps_gate() const { return args_.gate_limit || args_.up_offset; }

  // Null if no tensor has that name. `value` must outlive the call.
  Tensor* take_tensor(std::string_view name, nb::handle value);
  // A number, or the dict `scalars`. False if no scalar has that name.
  bool take_scalar(std::string_view name, nb::handle value);

  // Allocates the outputs that are not in `arguments`, and returns them all, in the order of `shaped`.
  nb::tuple run(const ShapedOp& shaped, const nb::dict& arguments);

  // Launches on the framework's current stream. Every output must have been taken, and none is marked as written.
  void run_into(const ShapedOp& shaped);

  // Launches on `stream`, and asks the framework for nothing. Every output must have been taken.
  void run_on(Stream stream, const ShapedOp& shaped);

 private:
  void launch(const ShapedOp& shaped, Stream stream);

  const Framework& framework_;
  nb::handle x_;
  int device_ = 0;
  LaunchArgs args_;
  std::vector<NamedScalar> scalars_;
  detail::RoleSet untyped_;
  std::array<nb::handle, detail::kCaches.count()> caches_;  // null where not given
};

}  // namespace fusejit::python
