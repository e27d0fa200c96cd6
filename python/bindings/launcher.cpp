#include "python/bindings/launcher.hpp"

#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <fusejit/runtime.hpp>
#include <string>

namespace fusejit::python {
namespace {

template <class T>
struct Member {
  std::string_view name;
  T LaunchArgs::* pointer;
};

constexpr auto kInputs = std::to_array<Member<Tensor>>({
    {"weight", &LaunchArgs::weight},
    {"bias", &LaunchArgs::bias},
    {"residual", &LaunchArgs::residual},
    {"input_bias", &LaunchArgs::input_bias},
    {"x_gate", &LaunchArgs::x_gate},
    {"mod_scale", &LaunchArgs::mod_scale},
    {"mod_shift", &LaunchArgs::mod_shift},
    {"static_scale", &LaunchArgs::static_scale},
    {"amax_limit", &LaunchArgs::amax_limit},
});
constexpr auto kOutputs = std::to_array<Member<Tensor>>({
    {"y", &LaunchArgs::y},
    {"residual_out", &LaunchArgs::residual_out},
    {"scale", &LaunchArgs::scale},
    {"mean", &LaunchArgs::mean},
    {"variance", &LaunchArgs::variance},
    {"rstd", &LaunchArgs::rstd},
    {"norm", &LaunchArgs::norm},
    {"y_unquantized", &LaunchArgs::y_unquantized},
});
constexpr auto kNumbers = std::to_array<Member<std::optional<double>>>({
    {"eps", &LaunchArgs::eps},
    {"residual_alpha", &LaunchArgs::residual_alpha},
    {"weight_offset", &LaunchArgs::weight_offset},
    {"multiplier", &LaunchArgs::multiplier},
    {"min", &LaunchArgs::min},
    {"max", &LaunchArgs::max},
});

template <class T, std::size_t N>
T* member_of(LaunchArgs& args, const std::array<Member<T>, N>& members, std::string_view name) {
  const auto found = std::ranges::find(members, name, &Member<T>::name);
  return found != members.end() ? &(args.*found->pointer) : nullptr;
}

double to_number(std::string_view name, nb::handle value) {
  double number = 0;
  if (!nb::try_cast(value, number)) {
    throw ArgumentError(std::string(name) + " is a " + nb::inst_name(value).c_str() + "; it should be a number");
  }
  return number;
}

// The arguments of one launch, as they are gathered.
class Call {
 public:
  Call(const Framework& framework, nb::handle x) : framework_(framework), x_(x) {
    const DeviceView view = framework.view("x", x);
    args_.x = view.tensor;
    device_ = view.device;
  }

  [[nodiscard]] int device() const { return device_; }

  nb::dict run(const Op& op, const nb::dict& arguments) {
    const std::vector<NamedTensor> wanted = op.outputs(args_.x.shape);
    const DType y_dtype = wanted.front().tensor.dtype;
    for (const auto& [key, value] : arguments) {
      if (!value.is_none()) take(nb::cast<std::string_view>(key), value, y_dtype);
    }

    nb::dict outputs;
    for (const auto& [name, layout] : wanted) {
      const nb::str key(name.data(), name.size());
      nb::object tensor = arguments.get(key, nb::none());
      if (tensor.is_none()) {
        tensor = framework_.allocate(layout, x_, args_.x);
        take(name, tensor, y_dtype);
      }
      outputs[key] = tensor;
    }

    // The frameworks' allocators reuse memory in stream order, so it may be freed once the launch is queued.
    nb::object scratch;
    if (const std::size_t bytes = op.scratch_bytes(args_.x.shape); bytes > 0) {
      scratch = framework_.allocate({.dtype = DType::int8, .shape = {static_cast<std::int64_t>(bytes)}}, x_, args_.x);
      args_.scratch = {const_cast<void*>(framework_.view("scratch", scratch).tensor.data), bytes};
    }
    args_.scalars = scalars_;
    Stream stream = framework_.current_stream(device_);
    {
      const nb::gil_scoped_release unlocked;  // the driver blocks when its queue is full
      op.launch(args_, stream);
    }
    return outputs;
  }

 private:
  void take(std::string_view name, nb::handle value, DType y_dtype) {
    if (name == "x") return;
    if (Tensor* input = member_of(args_, kInputs, name)) {
      *input = view_of(name, value, DType::f32);
    } else if (Tensor* output = member_of(args_, kOutputs, name)) {
      *output = view_of(name, value, y_dtype);
    } else if (std::optional<double>* number = member_of(args_, kNumbers, name)) {
      *number = to_number(name, value);
    } else if (name == "scalars" && nb::isinstance<nb::dict>(value)) {
      for (const auto& [key, item] : nb::borrow<nb::dict>(value)) {
        const auto scalar = nb::cast<std::string_view>(key);
        scalars_.push_back({scalar, to_number(scalar, item)});
      }
    } else {
      throw ArgumentError(std::string(name) +
                          " is not a tensor or a scalar of an op; an epilogue's go in the dict `scalars`");
    }
  }

  [[nodiscard]] Tensor view_of(std::string_view name, nb::handle value, DType byte_dtype) const {
    const DeviceView view = framework_.view(name, value, byte_dtype);
    if (view.device != device_) {
      throw ArgumentError(std::string(name) + " is on GPU " + std::to_string(view.device) + "; it should be on GPU " +
                          std::to_string(device_) + ", as x is");
    }
    return view.tensor;
  }

  const Framework& framework_;
  nb::handle x_;
  int device_ = 0;
  LaunchArgs args_;
  std::vector<NamedScalar> scalars_;
};

}  // namespace

nb::dict Launcher::launch(const Framework& framework, const nb::dict& arguments) {
  const nb::object x = arguments["x"];
  Call call(framework, x);
  return call.run(op_on(call.device()), arguments);
}

const Op& Launcher::op_on(int device) {
  if (const auto found = by_device_.find(device); found != by_device_.end()) return found->second;
  const Op prepared = [&] {
    const nb::gil_scoped_release unlocked;
    Context context = primary_context(device);
    return context == op_.context() ? op_ : op_.prepared_for(context);
  }();
  return by_device_.try_emplace(device, prepared).first->second;
}

}  // namespace fusejit::python
