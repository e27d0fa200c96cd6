// Repeats a function's call without the Python code that finds its op, which takes as long as the launch. Two calls
// are alike if their kinds and options are equal, the name aside, their tensors have the same dtypes, shapes and
// GPU, and both or neither clamp a gate. Under FUSEJIT_RECORD their names and scalars must be equal too, so that Python
// sees each call that the record may lack. Callers hold the GIL.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <unordered_map>

#include "python/bindings/module.hpp"
#include "python/bindings/prepared_call.hpp"
#include "runtime/api/shared_ops.hpp"

namespace fusejit::python {
namespace {

// A server may see any number of shapes, so past this many it starts afresh.
constexpr std::size_t kMostKnown = 8192;
constexpr std::size_t kUsualKeyBytes = 256;

template <class T>
void append_bytes(std::string& key, const T& value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void append_text(std::string& key, std::string_view text) {
  append_bytes(key, text.size());
  key += text;
}

void append_option(std::string& key, nb::handle value) {
  if (nb::isinstance<nb::str>(value)) {
    key += 's';
    append_text(key, nb::cast<std::string_view>(value));
  } else {
    key += 'r';
    append_text(key, nb::repr(value).c_str());
  }
}

// Gives the tensors and scalars to `operands`, and returns what makes calls alike.
std::string gather(std::string_view kind, const nb::dict& arguments, DeviceOperands& operands, bool recording) {
  std::string key;
  key.reserve(kUsualKeyBytes);
  append_text(key, kind);
  append_bytes(key, operands.device);
  for (const auto& [name_object, value] : arguments) {
    if (value.is_none()) continue;
    const auto name = nb::cast<std::string_view>(name_object);
    if (const Tensor* tensor = operands.framework.is_tensor(value) ? operands.take_tensor(name, value) : nullptr) {
      append_text(key, name);
      key += {'t', static_cast<char>(tensor->dtype), static_cast<char>(tensor->shape.rank())};
      for (const std::int64_t size : tensor->shape) append_bytes(key, size);
      continue;
    }
    const bool leaves_op_alike =
        operands.take_scalar(name, value) || (name == "name" && nb::isinstance<nb::str>(value));
    if (recording || !leaves_op_alike) {
      append_text(key, name);
      append_option(key, value);
    }
  }
  append_bytes(key, operands.untyped);
  append_bytes(key, operands.list.scalars().among({detail::Scalar::gate_limit, detail::Scalar::up_offset}).any());
  return key;
}

class Shortcuts {
 public:
  explicit Shortcuts(Framework framework) : framework_(std::move(framework)) {}

  // y, or a tuple of the outputs. None if no such call is remembered, or the op refused these tensors.
  [[nodiscard]] nb::object launch(std::string_view kind, const nb::dict& arguments) const {
    try {
      const nb::object x = x_of(arguments);
      DeviceOperands operands(framework_, x);
      const auto found = known_.find(gather(kind, arguments, operands, recording_));
      if (found == known_.end()) return nb::none();
      const auto call = found->second;  // another thread may clear the map during the launch
      nb::tuple outputs = call->run(operands, arguments);
      return outputs.size() == 1 ? nb::object(outputs[0]) : std::move(outputs);
    } catch (const ArgumentError&) {
      return nb::none();  // the general path copies the tensors, or reports the fault
    }
  }

  // `order` names the outputs as the function returns them.
  void remember(std::string_view kind, const nb::dict& arguments, const PreparedCall& call,
                std::vector<std::string> order) {
    try {
      const nb::object x = x_of(arguments);
      DeviceOperands operands(framework_, x);
      recording_ = detail::is_recording(call.op());
      const std::string key = gather(kind, arguments, operands, recording_);
      if (known_.size() == kMostKnown) known_.clear();
      known_[key] = call.to_repeat(std::move(order));
    } catch (const ArgumentError&) {  // NOLINT(bugprone-empty-catch): such calls keep to the general path
    }
  }

 private:
  Framework framework_;
  bool recording_ = false;
  std::unordered_map<std::string, std::shared_ptr<PreparedCall>> known_;
};

}  // namespace

void define_shortcuts(nb::module_& module) {
  nb::class_<Shortcuts>(module, "Shortcuts")
      .def(nb::init<Framework>())
      .def("launch", &Shortcuts::launch)
      .def("remember", &Shortcuts::remember);
}

}  // namespace fusejit::python
