#include <fusejit/runtime.hpp>

#include "runtime/api/prewarm.hpp"
#include "runtime/api/state.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit {
namespace {

using detail::within;

detail::Handle create_one(const detail::Entry& entry, const std::shared_ptr<detail::RuntimeState>& state,
                          Context context) {
  // The copy of `state` keeps it alive even if a static Runtime is destroyed meanwhile.
  return detail::prepare({&entry, 1}, {state, state->settings()}, context)[0];
}

template <class Map>
std::vector<std::string> names_in(const Map& entries) {
  std::vector<std::string> names;
  names.reserve(entries.size());
  for (const auto& entry : entries) names.push_back(entry.first);
  return names;
}

template <class Map>
const auto& find_in(const Map& entries, std::string_view name, std::string_view noun) {
  if (const auto found = entries.find(name); found != entries.end()) return found->second;
  const std::vector<std::string> names = names_in(entries);
  throw ArgumentError(fmt::format("the deployment has no {} {}; {}", noun, detail::in_quotes(name),
                                  detail::suggestion(name, {names.begin(), names.end()})));
}

}  // namespace

const Op& Deployment::op(std::string_view name) const { return find_in(ops_, name, "op"); }
const Kernel& Deployment::kernel(std::string_view name) const { return find_in(kernels_, name, "template kernel"); }
std::vector<std::string> Deployment::op_names() const { return names_in(ops_); }
std::vector<std::string> Deployment::kernel_names() const { return names_in(kernels_); }

Runtime::Runtime(RuntimeOptions options) : state_(std::make_shared<detail::RuntimeState>(std::move(options))) {}

template <OpKind Kind>
Op Runtime::create(const Spec<Kind>& spec, Context context) const {
  const detail::OpSpec unchecked = detail::to_op_spec(spec);
  return std::get<Op>(create_one(within(describe(unchecked), [&] { return validated(unchecked); }), state_, context));
}

template Op Runtime::create(const LayerNorm&, Context) const;
template Op Runtime::create(const RmsNorm&, Context) const;
template Op Runtime::create(const GroupNorm&, Context) const;
template Op Runtime::create(const L2Norm&, Context) const;
template Op Runtime::create(const ActivationOp&, Context) const;
template Op Runtime::create(const Add&, Context) const;
template Op Runtime::create(const Qkv&, Context) const;

Op Runtime::create_from_json(std::string_view entry, Context context) const {
  return std::get<Op>(create_one(detail::parse_op(entry), state_, context));
}

void Runtime::add_template(const KernelTemplate& kernel_template) {
  state_->add_template(within("template " + detail::in_quotes(kernel_template.name),
                              [&] { return detail::validated(kernel_template); }));
}

Kernel Runtime::create(const KernelSpec& spec, Context context) const {
  const auto request = within(detail::describe(spec), [&] { return detail::resolve(spec, state_->templates()); });
  return std::get<Kernel>(create_one(request, state_, context));
}

Deployment Runtime::load(const std::filesystem::path& config, Context context) const {
  const detail::Config parsed = detail::read_config(config, state_->templates());
  const detail::Origin origin{state_, state_->settings(parsed.settings)};
  Deployment deployment;
  for (const detail::Handle& handle :
       within(config.string(), [&] { return detail::prepare(parsed.entries, origin, context); })) {
    if (const auto* op = std::get_if<Op>(&handle)) {
      deployment.ops_.emplace(op->name(), *op);
    } else {
      deployment.kernels_.emplace(std::get<Kernel>(handle).name(), std::get<Kernel>(handle));
    }
  }
  return deployment;
}

PrewarmReport Runtime::prewarm(const std::filesystem::path& config, const PrewarmOptions& options) {
  const auto state = state_;
  const detail::Config parsed = detail::read_config(config, state->templates());
  return detail::prewarm(parsed, detail::choose_targets(options.targets, parsed), *state->settings(parsed.settings),
                         options, state->monitor);
}

Counters Runtime::counters() const { return state_->monitor.counters(); }

}  // namespace fusejit
