// fusejit-host-bench CONFIG NEW_CACHE_FOLDER: what the library costs the host. See docs/host-time.md.
#include <fmt/core.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <iostream>

#include "runtime/api/state.hpp"
#include "runtime/compiling/compiler.hpp"
#include "runtime/planning/render.hpp"
#include "tools/gpu/operands.hpp"

namespace fusejit::tools {
namespace {

using namespace detail;

template <class Work>
double seconds(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values.at(values.size() / 2);
}

// Before the driver is loaded, so that the peak memory is the compiler's.
void time_prewarm(const Config& config, const RuntimeOptions& options) {
  PrewarmReport report;
  const double elapsed = seconds([&] { report = Runtime(options).prewarm(config.path); });
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  const long jobs = ::sysconf(_SC_NPROCESSORS_ONLN);
  fmt::print("prewarm: {} kernels in {:.1f} s on {} cores, {} MB a job\n", report.compiled, elapsed, jobs,
             usage.ru_maxrss / 1000 / jobs);
}

void time_compiles(const Config& config, Target target) {
  std::map<std::string, double> by_key;
  for (const Entry& entry : config.entries) {
    for (const Program& program : render_all(entry, target)) {
      if (const std::string key = Key(program).whole; !by_key.contains(key)) {
        by_key[key] = seconds([&] { compile(program); });
      }
    }
  }
  std::vector<double> times(by_key.size());
  std::ranges::transform(by_key, times.begin(), [](const auto& kernel) { return kernel.second; });
  fmt::print("cold compile: median {:.0f} ms a kernel, longest {:.0f} ms\n", median(times) * 1e3,
             std::ranges::max(times) * 1e3);
}

// The microseconds of the driver call that the launch ends in, with its arguments ready, and what the launch adds.
// The launches take so many `shapes` in turn, which grow along the first axis.
std::pair<double, double> time_launch(const OpSpec& spec, const Op& op, int shapes = 1) {
  constexpr int kBurst = 200;  // too few to fill the driver's queue
  std::vector<Operands> all_operands;
  for (Dims shape = spec.shape; std::ssize(all_operands) < shapes; ++shape[0]) {
    all_operands.emplace_back(spec, op, random_inputs(spec, shape, 0));
  }
  std::vector<LaunchArgs> all_args(shapes);
  std::ranges::transform(all_operands, all_args.begin(), &Operands::args);
  const auto stream = make_stream();
  const PreparedOp& prepared = PreparedOp::behind(op);
  Binding binding = prepared.bound->bind(all_operands[0].list());
  LaunchAttributes attributes{};
  const CUlaunchConfig config = config_of(prepared.launch_of(binding.geometry), stream.get(), attributes);
  void* arguments = binding.arguments.data();
  CUfunction function = prepared.functions[binding.geometry.kernel];
  const auto bare_launch = driver().LaunchKernelEx;

  const auto burst = [&](const auto& launch) {
    synchronize();
    return seconds([&] {
             for (int i = 0; i < kBurst; ++i) launch(i);
           }) /
           kBurst * 1e6;
  };
  std::vector<double> bare;
  std::vector<double> extra;
  for (int round = 0; round < 101; ++round) {
    bare.push_back(burst([&](int /*nth*/) { check(bare_launch(&config, function, &arguments, nullptr), "launch"); }));
    extra.push_back(burst([&](int nth) { op.launch(all_args[nth % shapes], stream.get()); }) - bare.back());
  }
  synchronize();
  return {median(bare), median(extra)};
}

void time_launches(const OpSpec& spec, const Op& op, const Origin& origin) {
  OpSpec any_batch = spec;
  any_batch.shape[0] = kDynamic;
  const Op dynamic = prepare_op(any_batch, origin, op.context());
  const auto [bare, extra] = time_launch(spec, op);
  // With one more than the op remembers, each shape is forgotten before it comes again.
  const double new_shapes = time_launch(spec, dynamic, LayoutSlots::kMost + 1).second;
  fmt::print(
      "launch of {}: {:.2f} us more than the bare call's {:.2f} us; with -1 for the batch, {:.2f} us if each shape is "
      "new, and {:.2f} us when one then repeats\n",
      spec.name, extra, bare, new_shapes, time_launch(spec, dynamic).second);
}

void run(const std::filesystem::path& path, const std::filesystem::path& cache) {
  constexpr std::int64_t kSmallElements = 1 << 21;  // so that the GPU keeps up with the host
  const Config config = read_config(path);
  const RuntimeOptions options{.cache_dir = cache};
  time_prewarm(config, options);
  CUcontext context = context_or_default(nullptr);
  const ContextScope scope(context);

  std::vector<double> create_times;
  const auto runtime = std::make_shared<RuntimeState>(options);
  for (const Entry& entry : config.entries) {
    const std::uint64_t hits = runtime->monitor.counters().disk_hits;
    std::vector<Handle> handles;
    const double elapsed = seconds([&] { handles = prepare({&entry, 1}, {runtime, runtime->settings()}, context); });
    if (const std::uint64_t loaded = runtime->monitor.counters().disk_hits - hits; loaded > 0) {
      create_times.push_back(elapsed / static_cast<double>(loaded));
    }
    const auto* spec = std::get_if<OpSpec>(&entry);
    if (spec != nullptr && channel_axes(*spec).first > 0 && product(spec->shape) < kSmallElements &&
        std::ranges::count(spec->shape, kDynamic) == 0 && std::get<Op>(handles[0]).scratch_bytes(spec->shape) == 0) {
      time_launches(*spec, std::get<Op>(handles[0]), {runtime, runtime->settings()});
    }
  }
  fmt::print("create from a warm disk cache: median {:.2f} ms a kernel\n", median(create_times) * 1e3);
  time_compiles(config, device_of(context).target);
}

}  // namespace
}  // namespace fusejit::tools

int main(int argc, char** argv) {
  try {
    if (argc != 3 || std::filesystem::exists(argv[2])) {
      throw std::invalid_argument("usage: fusejit-host-bench CONFIG NEW_CACHE_FOLDER");
    }
    fusejit::tools::run(argv[1], argv[2]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
