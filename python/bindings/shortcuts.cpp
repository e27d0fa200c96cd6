#include "python/bindings/shortcuts.hpp"

#include <nanobind/stl/string_view.h>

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

// Gives the tensors and scalars to `call`, and returns what makes calls alike.
std::string gather(std::string_view kind, const nb::dict& arguments, const Framework& framework, Call& call,
                   bool recording) {
  std::string key;
  key.reserve(kUsualKeyBytes);
  append_text(key, kind);
  append_bytes(key, call.device());
  for (const auto& [name_object, value] : arguments) {
    if (value.is_none()) continue;
    const auto name = nb::cast<std::string_view>(name_object);
    if (const Tensor* tensor = framework.is_tensor(value) ? call.take_tensor(name, value) : nullptr) {
      append_text(key, name);
      key += {'t', static_cast<char>(tensor->dtype), static_cast<char>(tensor->shape.rank())};
      for (const std::int64_t size : tensor->shape) append_bytes(key, size);
      continue;
    }
    const bool leaves_op_alike = call.take_scalar(name, value) || (name == "name" && nb::isinstance<nb::str>(value));
    if (recording || !leaves_op_alike) {
      append_text(key, name);
      append_option(key, value);
    }
  }
  append_bytes(key, call.untyped());
  append_bytes(key, call.clamps_gate());
  return key;
}

}  // namespace

nb::object Shortcuts::launch(std::string_view kind, const nb::dict& arguments) const {
  try {
    const nb::object x = x_of(arguments);
    Call call(framework_, x);
    const auto found = known_.find(gather(kind, arguments, framework_, call, recording_));
    if (found == known_.end()) return nb::none();
    const auto shaped = found->second;  // another thread may clear the map during the launch
    nb::object outputs = call.run(*shaped, arguments);
    return shaped->outputs.size() == 1 ? nb::borrow(PyTuple_GET_ITEM(outputs.ptr(), 0)) : outputs;
  } catch (const ArgumentError&) {
    return nb::none();  // the general path copies the tensors, or reports the fault
  }
}

void Shortcuts::remember(std::string_view kind, const nb::dict& arguments, Launcher& launcher,
                         const std::vector<std::string>& order) {
  try {
    const nb::object x = x_of(arguments);
    Call call(framework_, x);
    recording_ = detail::is_recording(launcher.op());
    const std::string key = gather(kind, arguments, framework_, call, recording_);
    auto shaped = launcher.shaped_for(call);
    shaped->prepare_to_repeat(framework_, order);
    if (known_.size() == kMostKnown) known_.clear();
    known_[key] = std::move(shaped);
  } catch (const ArgumentError&) {  // NOLINT(bugprone-empty-catch): such calls keep to the general path
  }
}

}  // namespace fusejit::python
