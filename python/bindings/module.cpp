// fusejit._native. python/fusejit/_native.pyi gives its types.
#include "python/bindings/module.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <fusejit/fusejit.hpp>

#include "python/bindings/prepared_call.hpp"
#include "runtime/api/shared_ops.hpp"
#include "runtime/dispatch/checks.hpp"
#include "runtime/driver/version.hpp"
#include "runtime/support/parallel.hpp"

namespace fusejit::python {
namespace {

using Path = std::filesystem::path;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

Context context_of(std::optional<int> device) { return device ? primary_context(*device) : nullptr; }

// Python runs its handler for Ctrl-C only when it is asked to.
void check_signals() {
  const nb::gil_scoped_acquire locked;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

// NOLINTBEGIN(bugprone-throw-keyword-missing,bugprone-unused-raii): each registers a class
void define_errors(nb::module_& module) {
  const nb::exception<Error> base(module, "Error", PyExc_RuntimeError);
  const nb::tuple bad_value = nb::make_tuple(base, nb::handle(PyExc_ValueError));
  nb::exception<ConfigError>(module, "ConfigError", bad_value);
  nb::exception<ArgumentError>(module, "ArgumentError", bad_value);
  nb::exception<CompileError>(module, "CompileError", base);
  nb::exception<CacheError>(module, "CacheError", base);
  nb::exception<DriverError>(module, "DriverError", base);
}
// NOLINTEND(bugprone-throw-keyword-missing,bugprone-unused-raii)

void define_op(nb::module_& module) {
  nb::class_<Framework>(module, "Framework").def(nb::init<nb::handle>()).def("locate", &Framework::locate);
  nb::class_<PreparedCall>(module, "PreparedCall")
      .def("launch", &PreparedCall::launch)
      .def("launch_on", &PreparedCall::launch_on)
      .def_prop_ro("kind", [](const PreparedCall& call) { return detail::name_of(detail::spec_of(call.op()).kind); })
      .def_prop_ro("name", [](const PreparedCall& call) { return call.op().name(); })
      .def("tensors", [](const PreparedCall& call, const nb::dict& shapes) {
        detail::check_x_shape(detail::spec_of(call.op()), Dims(nb::cast<std::vector<std::int64_t>>(shapes["x"])));
        return tensors_of(detail::spec_of(call.op()), shapes);
      });
  define_shortcuts(module);
  define_site(module);
}

void construct(Runtime* runtime, std::optional<Path> cache_dir, std::optional<std::vector<Path>> read_only_dirs,
               std::optional<std::uint64_t> max_bytes, std::optional<bool> may_compile, std::optional<Path> tuning) {
  RuntimeOptions options{.cache_dir = std::move(cache_dir),
                         .read_only_dirs = std::move(read_only_dirs),
                         .max_bytes = max_bytes,
                         .tuning = std::move(tuning)};
  if (may_compile) options.on_miss = *may_compile ? OnMiss::compile : OnMiss::fail;
  new (runtime) Runtime(std::move(options));
}

PreparedCall create(const Runtime& runtime, std::string_view entry, std::optional<int> device, bool is_shared) {
  Context context = context_of(device);
  return PreparedCall(is_shared ? detail::create_shared(runtime, entry, context)
                                : runtime.create_from_json(entry, context));
}

std::map<std::string, PreparedCall> load(const Runtime& runtime, const Path& config, std::optional<int> device) {
  const detail::InterruptScope interruptible(check_signals);
  const Deployment deployment = runtime.load(config, context_of(device));
  std::map<std::string, PreparedCall> ops;
  for (const std::string& name : deployment.op_names()) ops.emplace(name, PreparedCall(deployment.op(name)));
  return ops;
}

nb::tuple prewarm(Runtime& runtime, const Path& config, const std::vector<std::string>& targets, int jobs, bool check) {
  const PrewarmReport report = [&] {
    const nb::gil_scoped_release unlocked;
    const detail::InterruptScope interruptible(check_signals);
    return runtime.prewarm(config, {.targets = targets, .jobs = jobs, .check = check});
  }();
  return nb::make_tuple(report.kernels, report.compiled, report.cached, report.missing);
}

void record_call(const Runtime& runtime, std::string_view entry, const nb::dict& numbers, std::optional<int> device) {
  Operands operands;
  for (const auto& [name, value] : numbers) operands.take_scalar(nb::cast<std::string_view>(name), value);
  const nb::gil_scoped_release unlocked;
  detail::record_call(runtime, entry, operands.list, context_of(device));
}

void define_runtime(nb::module_& module) {
  const auto optional = nb::arg().none();
  nb::class_<Runtime>(module, "Runtime")
      .def("__init__", construct, optional, optional, optional, optional, optional)
      .def("create", create, nb::arg(), optional, nb::arg("is_shared") = false, Unlocked())
      .def("record_call", record_call, nb::arg(), nb::arg(), optional)
      .def_prop_ro("is_recording", [](const Runtime& runtime) { return detail::is_recording(runtime); })
      .def("load", load, nb::arg(), optional, Unlocked())
      .def("prewarm", prewarm)
      .def("counters", [](const Runtime& runtime) {
        const Counters counters = runtime.counters();
        return nb::make_tuple(counters.memory_hits, counters.disk_hits, counters.compiles, counters.compile_seconds);
      });
  module.def("prefer_nvrtc", prefer_nvrtc);
  module.def("driver_major_version", detail::driver_major_version);
}

}  // namespace
}  // namespace fusejit::python

NB_MODULE(_native, module) {  // NOLINT
  // The default runtime and its ops live until the process ends.
  nanobind::set_leak_warnings(false);
  module.attr("version") = FUSEJIT_VERSION;
  fusejit::python::define_errors(module);
  fusejit::python::define_op(module);
  fusejit::python::define_tables(module);
  fusejit::python::define_runtime(module);
}
