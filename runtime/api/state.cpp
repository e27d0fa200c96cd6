#include "runtime/api/state.hpp"

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>

#include "runtime/api/cached_target.hpp"
#include "runtime/compiling/compiler.hpp"
#include "runtime/planning/render.hpp"
#include "runtime/support/errors.hpp"
#include "runtime/support/parallel.hpp"

namespace fusejit::detail {
namespace {

// The programs of one call of prepare(). It holds each once, and each header's text once, however many entries use
// them.
class Programs {
 public:
  struct Keyed {
    Key key;
    Program program;
  };

  const Keyed& keep(Program program) {
    for (SourceFile& header : program.headers) {
      header.contents = texts_.try_emplace(header.contents->digest, header.contents).first->second;
    }
    const Key key(program);
    return by_key_.try_emplace(key.whole, Keyed{key, std::move(program)}).first->second;
  }

 private:
  std::map<std::string, Keyed> by_key_;
  std::map<std::string, std::shared_ptr<const SourceText>> texts_;
};

struct Load {
  std::size_t entry;
  const Key* key;
  const Program* program;
  LoadedKernel loaded;
};

Op assemble(const OpSpec& spec, std::span<const Load> loads, const Device& device, const Origin& origin,
            CUcontext context) {
  const Target target = loads[0].program->target;
  const Choice choice = origin.settings->tuning.choice_for(spec, target);
  const OpPlan plan = plan_of(spec, target, choice);
  Functions functions;
  for (const Load& load : loads) functions.push_back(load.loaded.function);
  Capacities capacities = within(describe(spec), [&] { return Capacities(plan, functions, device, choice, target); });
  return PreparedOp::handle({plan.bind(capacities.own()), functions, context, origin, std::move(capacities)});
}

std::vector<Load> loads_of(std::size_t index, const Entry& entry, Target target, const Tuning& tuning,
                           Programs& programs) {
  std::vector<Load> loads;
  for (Program& program : within(describe(entry), [&] { return render_all(entry, target, tuning); })) {
    const Programs::Keyed& kept = programs.keep(std::move(program));
    loads.push_back({index, &kept.key, &kept.program, {}});
  }
  return loads;
}

}  // namespace

std::vector<Handle> prepare(std::span<const Entry> entries, const Origin& origin, CUcontext context) {
  context = context_or_default(context);
  const Device device = device_of(context);
  RuntimeState& runtime = *origin.runtime;
  // Before loading, so that a miss under on_miss: fail is recorded too.
  if (origin.records && runtime.recorder) runtime.recorder->add(entries, device.target);

  const Settings& settings = *origin.settings;
  Programs programs;
  std::vector<Load> loads;
  bool all_cached = true;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    std::vector<Load> own = loads_of(i, entries[i], device.target, settings.tuning, programs);
    if (!std::ranges::all_of(own, [&](const Load& load) { return settings.store.has(load.key->whole); })) {
      all_cached = false;
      const bool compiles = settings.on_miss == OnMiss::compile && compiler_version();
      const Target target =
          compiles ? device.target : cached_target(entries[i], device.target, settings, runtime.monitor);
      if (target != device.target) own = loads_of(i, entries[i], target, settings.tuning, programs);
    }
    std::ranges::move(own, std::back_inserter(loads));
  }
  // Starting threads takes longer than loading cached kernels, which the driver does one at a time anyway.
  parallel_for(loads.size(), all_cached ? 1 : 0, [&](std::size_t i) {
    Load& load = loads[i];
    load.loaded = within(describe(entries[load.entry]), [&] {
      return runtime.loader.load(*load.program, *load.key, context, device, settings, runtime.monitor);
    });
  });

  const ContextScope scope(context);
  std::vector<Handle> handles;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const std::span<const Load> own = std::ranges::equal_range(loads, i, {}, &Load::entry);
    if (const auto* spec = std::get_if<OpSpec>(&entries[i])) {
      handles.emplace_back(assemble(*spec, own, device, origin, context));
    } else {
      const auto& request = std::get<KernelRequest>(entries[i]);
      const bool dependent = request.spec.pdl && device.target.has_dependent_launch();
      handles.emplace_back(PreparedKernel::handle({request, own[0].loaded, dependent, context, origin}));
    }
  }
  return handles;
}

RuntimeState::RuntimeState(RuntimeOptions options)
    : monitor(options.log), options_(overlay(std::move(options), environment_options())) {
  if (const auto path = environment("FUSEJIT_CONFIG")) {
    Config config = within("FUSEJIT_CONFIG", [&] { return read_config(*path); });
    fallback_options_ = std::move(config.settings);
    templates_ = std::move(config.templates);
  }
  if (const auto path = environment("FUSEJIT_RECORD")) recorder.emplace(std::filesystem::absolute(*path), monitor);
}

RuntimeOptions RuntimeState::options(const RuntimeOptions& from_config) const {
  return overlay(overlay(options_, from_config), fallback_options_);
}

std::shared_ptr<const Settings> RuntimeState::settings(const RuntimeOptions& from_config) const {
  return std::make_shared<Settings>(resolve_settings(options(from_config)));
}

std::shared_ptr<const Settings> RuntimeState::settings() {
  const std::scoped_lock lock(mutex_);
  if (!own_settings_) own_settings_ = settings({});
  return own_settings_;
}

void RuntimeState::add_template(KernelTemplate kernel_template) {
  const std::scoped_lock lock(mutex_);
  const std::string name = kernel_template.name;
  templates_[name] = std::move(kernel_template);
}

Templates RuntimeState::templates() const {
  const std::scoped_lock lock(mutex_);
  return templates_;
}

}  // namespace fusejit::detail
