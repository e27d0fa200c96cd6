#pragma once

#include <fusejit/op.hpp>
#include <map>

#include "python/bindings/framework.hpp"

namespace fusejit::python {

// An op for Python's arguments, on whichever GPU they are. Callers hold the GIL.
class Launcher {
 public:
  explicit Launcher(Op op) : op_(std::move(op)) {}

  // `arguments` has the members of LaunchArgs by name, but for the scratch memory; None stands for an absent
  // one. It allocates the outputs that are not given, and returns them all.
  nb::dict launch(const Framework& framework, const nb::dict& arguments);

  [[nodiscard]] const Op& op() const { return op_; }
  const Op& op_on(int device);

 private:
  Op op_;
  std::map<int, Op> by_device_;
};

}  // namespace fusejit::python
