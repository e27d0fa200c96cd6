#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "python/bindings/operands.hpp"
#include "runtime/api/other_contexts.hpp"

namespace fusejit::python {

// An op for Python's tensors, on whichever GPU they are. It is what an Op, a function's shortcut and a graph's site
// each hold. Callers hold the GIL.
class PreparedCall {
 public:
  explicit PreparedCall(Op op) : shared_(std::make_shared<Shared>(std::move(op))) {}

  // The same op for one framework's repeated call, which gets its outputs in this order, and allocates them faster.
  [[nodiscard]] std::shared_ptr<PreparedCall> to_repeat(std::vector<std::string> order) const;

  [[nodiscard]] const Op& op() const { return shared_->op; }

  // Launches on the framework's current stream. Allocates the outputs that are not in `given`, and returns all but the
  // caches.
  nb::tuple run(DeviceOperands& operands, const nb::dict& given) { return run(*shaped_for(operands), operands, given); }
  // The same where the operands hold every output, none of which is marked as written.
  void run_into(DeviceOperands& operands) { run_into(*shaped_for(operands), operands); }

  // run() for tensors and scalars by name, where None stands for an absent one. Returns the outputs by name.
  nb::dict launch(const Framework& framework, const nb::dict& arguments);
  // On the stream with this handle, for a caller who gives every output. Returns their names.
  nb::list launch_on(const Framework& framework, const nb::dict& arguments, std::uintptr_t stream);

 private:
  struct Shared {
    explicit Shared(Op first) : op(std::move(first)) {}
    Op op;
    std::map<int, Op> by_device;
    detail::OtherContexts other_contexts;
  };
  struct Output {
    NamedTensor layout;
    Role role;
    nb::str name;
    nb::object allocator;  // may be null: see Framework::allocator()
  };
  // What a launch on one GPU and shape of x must allocate.
  struct Shaped {
    Op op;
    int device;
    Dims x_shape;
    std::size_t scratch_bytes;
    std::vector<Output> outputs{};  // y first
  };

  // Returns a copy of the pointer, since another thread may replace `latest_` whenever Python runs.
  std::shared_ptr<const Shaped> shaped_for(const DeviceOperands& operands);
  const Op& op_on(int device);
  nb::tuple run(const Shaped& shaped, DeviceOperands& operands, const nb::dict& given) const;
  void run_into(const Shaped& shaped, DeviceOperands& operands) const;
  void queue(const Shaped& shaped, DeviceOperands& operands, Stream stream) const;

  std::shared_ptr<Shared> shared_;
  std::vector<std::string> order_;  // empty unless the call is repeated
  std::shared_ptr<const Shaped> latest_;
};

}  // namespace fusejit::python
