#include <fusejit/fusejit.hpp>

#include "runtime/api/prewarm.hpp"
#include "runtime/api/state.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit {
namespace {

using detail::within;

// Its copy of `state` keeps that alive even if a static Runtime is destroyed meanwhile.
detail::Origin origin_in(const std::shared_ptr<detail::RuntimeState>& state) { return {state, state->settings()}; }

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
  return prepare_op(within(describe(unchecked), [&] { return validated(unchecked); }), origin_in(state_), context);
}

#define FUSEJIT_ROW(kind) template Op Runtime::create(const Spec<OpKind::kind>&, Context) const;
FUSEJIT_FAMILY_ROWS(KINDS, FUSEJIT_ROW)
#undef FUSEJIT_ROW

Op Runtime::create_from_json(std::string_view entry, Context context) const {
  return prepare_op(detail::parse_op(entry), origin_in(state_), context);
}

void Runtime::add_template(const KernelTemplate& kernel_template) {
  state_->add_template(within("template " + detail::in_quotes(kernel_template.name),
                              [&] { return detail::validated(kernel_template); }));
}

Kernel Runtime::create(const KernelSpec& spec, Context context) const {
  const detail::Entry request =
      within(detail::describe(spec), [&] { return detail::resolve(spec, state_->templates()); });
  return std::get<Kernel>(prepare({&request, 1}, origin_in(state_), context)[0]);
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
