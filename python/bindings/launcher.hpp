#pragma once

#include <cstdint>
#include <fusejit/op.hpp>
#include <map>
#include <memory>

#include "python/bindings/call.hpp"

namespace fusejit::python {

// An op for Python's arguments, on whichever GPU they are. Callers hold the GIL.
class Launcher {
 public:
  explicit Launcher(Op op) : op_(std::move(op)) {}

  // `arguments` has the members of LaunchArgs by name, but for the scratch memory; None stands for an absent
  // one. It allocates the outputs that are not given, and returns all but the caches.
  nb::dict launch(const Framework& framework, const nb::dict& arguments);

  // The same on the stream with this handle, for a caller who gives every output. Returns their names.
  nb::list launch_on(const Framework& framework, const nb::dict& arguments, std::uintptr_t stream);

  [[nodiscard]] const Op& op() const { return op_; }
  std::shared_ptr<ShapedOp> shaped_for(const Call& call);

 private:
  const Op& op_on(int device);

  // Gives the arguments to `call`, and returns the op for its GPU and shape.
  std::shared_ptr<const ShapedOp> gather(const nb::dict& arguments, Call& call);

  Op op_;
  std::map<int, Op> by_device_;
  std::shared_ptr<detail::OtherContexts> other_contexts_ = std::make_shared<detail::OtherContexts>();
  // The latest result of gather(), which most calls would repeat.
  std::shared_ptr<const ShapedOp> latest_;
  int latest_device_ = 0;
  Dims latest_shape_;
};

}  // namespace fusejit::python
