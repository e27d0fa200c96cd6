#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include "python/bindings/call.hpp"
#include "python/bindings/launcher.hpp"

namespace fusejit::python {

// Repeats a function's call without the Python code that finds its op, which takes as long as the launch. Two calls
// are alike if their kinds and options are equal, the name aside, their tensors have the same dtypes, shapes and
// GPU, and both or neither clamp a gate. Under FUSEJIT_RECORD their names and scalars must be equal too, so that Python
// sees each call that the record may lack. Callers hold the GIL.
class Shortcuts {
 public:
  explicit Shortcuts(Framework framework) : framework_(std::move(framework)) {}

  // y, or a tuple of the outputs. None if no such call is remembered, or the op refused these tensors.
  [[nodiscard]] nb::object launch(std::string_view kind, const nb::dict& arguments) const;

  // `order` names the outputs as the function returns them.
  void remember(std::string_view kind, const nb::dict& arguments, Launcher& launcher,
                const std::vector<std::string>& order);

 private:
  Framework framework_;
  bool recording_ = false;
  std::unordered_map<std::string, std::shared_ptr<const ShapedOp>> known_;
};

}  // namespace fusejit::python
