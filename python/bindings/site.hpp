#pragma once

#include <memory>
#include <string>
#include <vector>

#include "python/bindings/call.hpp"
#include "python/bindings/launcher.hpp"

namespace fusejit::python {

// One place in a compiled graph that calls an op. Its options and scalars never change, so a call passes only its
// tensors, in the order of `names`, which starts with x. Callers hold the GIL.
//
// `general` is the Python path. It gets the first call's tensors, and those of any call that the op refuses. It
// launches, and returns its outputs and the Launcher that later calls should try.
class Site {
 public:
  Site(Framework framework, std::vector<std::string> names, nb::dict scalars, std::vector<std::string> outputs,
       nb::object general)
      : framework_(std::move(framework)),
        names_(std::move(names)),
        scalars_(std::move(scalars)),
        outputs_(std::move(outputs)),
        general_(std::move(general)) {}

  // Allocates the outputs, and returns them in the order of `outputs`.
  nb::object launch(const nb::args& tensors);

  // For `names` that hold every output. In place of a view, which takes a microsecond to make, it takes the tuple
  // (tensor, shape, strides, offset): in elements from the tensor's first, and with no strides if the view is packed.
  void launch_into(const nb::args& tensors);

 private:
  std::shared_ptr<const ShapedOp> gather(const nb::args& tensors, Call& call);
  nb::object launch_in_python(const nb::args& tensors);

  Framework framework_;
  std::vector<std::string> names_;
  nb::dict scalars_;
  std::vector<std::string> outputs_;
  nb::object general_;

  nb::object launcher_;  // null before the first call
  std::shared_ptr<const ShapedOp> latest_;
  int latest_device_ = 0;
  Dims latest_shape_;
};

}  // namespace fusejit::python
