#include <cmath>

#include "runtime/spec/json.hpp"
#include "tools/commands/selection.hpp"
#include "tools/gpu/timing.hpp"
#include "tools/ops/family.hpp"
#include "tools/reference/expression.hpp"

namespace fusejit::tools {
namespace {

struct Measurement {
  std::size_t bytes = 0;
  double time = 0;
  double floor = 0;
  std::string check = "ok";
  bool wrong = false;
};

Measurement measure(const OpSpec& spec, const Op& op, const HostTensors& inputs, const CopyFloor& floor) {
  Measurement result{.bytes = bytes_moved(spec, inputs)};
  result.floor = floor.time(result.bytes);
  const std::vector<Operands> sets = rotating_operands(spec, op, inputs);
  result.time = time_op(op, sets);
  try {
    const Verdict verdict = check_against_reference(spec, inputs, sets.back().download_outputs());
    result.wrong = !passed(verdict);
    if (result.wrong) result.check = summary(verdict);
  } catch (const NoReference& error) {
    result.check = fmt::format("not checked: {}", error.what());
  }
  return result;
}

}  // namespace

int bench_command(const Flags& flags, Console console) {
  const Selection selection(flags);
  const std::vector<OpSpec> specs = selection.specs(console.err);
  CUcontext context = detail::context_or_default(nullptr);
  const detail::ContextScope scope(context);
  const std::vector<Op> ops = selection.create(specs);
  const CopyFloor floor;

  const std::string gpu = detail::device_of(context).name;
  std::ostream silent(nullptr);
  std::ostream& table = flags.json ? silent : console.out;
  table << fmt::format("{}\n{:<28} {:>8} {:>9} {:>9} {:>8}  outputs\n", gpu, "op", "MB", "floor us", "time us",
                       "/ floor");
  detail::Json cases = detail::Json::array();
  double log_ratios = 0;
  bool wrong = false;
  for (std::size_t i = 0; i < ops.size(); ++i) {
    const HostTensors inputs = random_inputs_for(specs[i], flags);
    if (inputs.at(Role::x).count() == 0) {
      console.err << "fusejit: skipped " << describe(specs[i]) << ": it has no elements\n";
      continue;
    }
    const Measurement found = measure(specs[i], ops[i], inputs, floor);
    const double ratio = found.time / found.floor;
    log_ratios += std::log(ratio);
    wrong = wrong || found.wrong;
    table << fmt::format("{:<28} {:>8.2f} {:>9.2f} {:>9.2f} {:>8.3f}  {}\n", printable(specs[i].name),
                         static_cast<double>(found.bytes) / 1e6, found.floor, found.time, ratio, found.check)
          << std::flush;
    cases.push_back({{"name", specs[i].name},
                     {"bytes", found.bytes},
                     {"floor_us", found.floor},
                     {"time_us", found.time},
                     {"ratio", ratio},
                     {"outputs", found.check}});
  }

  const double mean = std::exp(log_ratios / static_cast<double>(cases.size()));
  if (!cases.empty()) table << fmt::format("geometric mean over the floor: {:.3f}\n", mean);
  if (flags.json) {
    console.out << detail::Json{{"version", 1}, {"gpu", gpu}, {"cases", cases}, {"geometric_mean", mean}}.dump()
                << '\n';
  }
  return wrong ? kFailed : kDone;
}

}  // namespace fusejit::tools
