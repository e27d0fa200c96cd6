#include <filesystem>

#include "runtime/dispatch/checks.hpp"
#include "runtime/support/errors.hpp"
#include "tools/commands/output_file.hpp"
#include "tools/commands/selection.hpp"
#include "tools/gpu/timing.hpp"
#include "tools/ops/family.hpp"
#include "tools/reference/expression.hpp"
#include "tools/reference/row_counts.hpp"
#include "tools/reference/scales.hpp"
#include "tools/safetensors.hpp"

namespace fusejit::tools {
namespace {

using detail::name_of;

std::string qualified(const OpSpec& spec, Role role) { return fmt::format("{}.{}", spec.name, name_of(role)); }

// "<op>.<role>" wins over "<role>", which several ops may share.
std::optional<HostTensor> find_tensor(const SafetensorsReader& file, const OpSpec& spec, Role role) {
  for (const std::string& name : {qualified(spec, role), std::string(name_of(role))}) {
    if (file.contains(name)) return file.read(name, dtype_of(spec, role));
  }
  return std::nullopt;
}

HostTensors read_inputs(const SafetensorsReader& file, const OpSpec& spec) {
  const std::string where = fmt::format("{}: {}", file.label(), describe(spec));
  HostTensors inputs;
  for (const Role role : spec.tensors.among(detail::kInputs | detail::kCaches)) {
    std::optional<HostTensor> tensor = find_tensor(file, spec, role);
    if (!tensor) {
      throw ConfigError(fmt::format("{}: there is no tensor \"{}\" or {}. Add it, or pick other ops with --op", where,
                                    name_of(role), detail::in_quotes(qualified(spec, role))));
    }
    inputs[role] = std::move(*tensor);
  }
  try {
    check_x_shape(spec, inputs[Role::x].shape);
    std::map<Role, Tensor> outlines;
    detail::OperandList operands;
    for (const auto& [role, tensor] : inputs) {
      operands.add(role, outlines[role] = {.dtype = tensor.dtype, .shape = tensor.shape});
      check_type(spec, rule_of(spec, role), operands);
    }
    detail::family_of(spec.kind).check_shapes(spec, operands);
  } catch (const ArgumentError& error) {
    throw ConfigError(fmt::format("{}: {}. Convert the tensor, or change the config", where, error.what()));
  }
  return inputs;
}

Verdict compare_with_file(const SafetensorsReader& file, const OpSpec& spec, const HostTensors& inputs,
                          const HostTensors& outputs) {
  HostTensors wanted;
  for (const auto& [role, got] : outputs) {
    const std::optional<HostTensor> want = find_tensor(file, spec, role);
    if (!want && role != Role::y) continue;
    if (!want || want->dtype != got.dtype || want->count() != got.count()) {
      throw ConfigError(fmt::format("{}: {}: it should have {} as {} of shape {}", file.label(), describe(spec),
                                    name_of(role), name_of(got.dtype), detail::to_string(got.shape)));
    }
    wanted[role] = *want;
  }
  fill_dead_rows(spec, inputs, wanted, 0);
  Verdict verdict;
  for (const auto& [role, want] : wanted) {
    const auto plain = [&](const HostTensor& stored) { return plain_scales(spec, inputs.at(Role::x).shape, stored); };
    verdict[role] =
        role == Role::scale ? compare(plain(outputs.at(role)), plain(want)) : compare(outputs.at(role), want);
  }
  return verdict;
}

class Run {
 public:
  Run(const Flags& flags, Console console)
      : flags_(flags),
        tensors_out_(is_standard_output(flags.output) ? &console.out : nullptr),
        out_(tensors_out_ != nullptr ? console.err : console.out),
        selection_(flags),
        specs_(selection_.specs(console.err)) {
    if (!flags.output.empty()) check_output(flags, selection_);
    if (!flags.input.empty()) input_.emplace(flags.input);
    if (!flags.expect.empty()) expected_.emplace(flags.expect);
    // A bad file is reported before anything compiles.
    for (std::size_t i = 0; input_ && i < specs_.size(); ++i) read_inputs(*input_, specs_[i]);
  }

  int all() {
    if (flags_.reference) {
      for (const OpSpec& spec : specs_) on_cpu(spec);
    } else {
      const detail::ContextScope scope(detail::context_or_default(nullptr));
      const std::vector<Op> ops = selection_.create(specs_);
      for (std::size_t i = 0; i < ops.size(); ++i) on_gpu(specs_[i], ops[i]);
      out_ << fmt::format("kernels: {} compiled, {} from the cache\n", selection_.counters().compiles,
                          selection_.counters().disk_hits);
    }
    if (tensors_out_ != nullptr) {
      *tensors_out_ << encode_safetensors(results_);
    } else if (!flags_.output.empty()) {
      write_output(flags_.output, encode_safetensors(results_));
    }
    return right_ ? kDone : kFailed;
  }

 private:
  HostTensors inputs_of(const OpSpec& spec) {
    HostTensors inputs = input_ ? read_inputs(*input_, spec) : random_inputs_for(spec, flags_);
    out_ << fmt::format("{}: {} {} {}", printable(spec.name), name_of(spec.kind), name_of(spec.dtype),
                        detail::to_string(inputs[Role::x].shape));
    return inputs;
  }

  void on_cpu(const OpSpec& spec) {
    const HostTensors inputs = inputs_of(spec);
    out_ << ", in float64 on the CPU\n";
    keep(spec, inputs, detail::within(describe(spec), [&] { return compute_reference(spec, inputs); }));
  }

  void on_gpu(const OpSpec& spec, const Op& op) {
    const HostTensors inputs = inputs_of(spec);
    const std::vector<Operands> sets = rotating_operands(spec, op, inputs);
    out_ << fmt::format(", {:.1f} us\n", time_op(op, sets));
    HostTensors outputs = sets.front().download_outputs();
    try {
      report("float64", check_against_reference(spec, inputs, outputs));
    } catch (const NoReference& error) {
      out_ << "  not checked: " << error.what() << '\n';
    }
    keep(spec, inputs, std::move(outputs));
  }

  void report(std::string_view source, const Verdict& verdict) {
    out_ << fmt::format("  against {}: {}\n", source, summary(verdict));
    right_ = right_ && passed(verdict);
  }

  void keep(const OpSpec& spec, const HostTensors& inputs, HostTensors outputs) {
    fill_dead_rows(spec, inputs, outputs, 0);
    if (expected_) {
      report(std::filesystem::path(flags_.expect).filename().string(),
             compare_with_file(*expected_, spec, inputs, outputs));
    }
    if (flags_.output.empty()) return;
    for (auto& [role, tensor] : outputs) {
      results_[specs_.size() == 1 ? std::string(name_of(role)) : qualified(spec, role)] = std::move(tensor);
    }
  }

  const Flags& flags_;
  std::ostream* tensors_out_;  // standard output, if --output names that
  std::ostream& out_;          // for the report
  Selection selection_;
  std::vector<OpSpec> specs_;
  std::optional<SafetensorsReader> input_;
  std::optional<SafetensorsReader> expected_;
  std::map<std::string, HostTensor> results_;
  bool right_ = true;
};

}  // namespace

int run_command(const Flags& flags, Console console) { return Run(flags, console).all(); }

}  // namespace fusejit::tools
