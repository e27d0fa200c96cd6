#include "tools/gpu/timing.hpp"

#include <algorithm>
#include <array>

#include "runtime/compiling/sources.hpp"
#include "runtime/support/integers.hpp"

namespace fusejit::tools {
namespace {

using detail::check;
using detail::divide_up;

constexpr std::int64_t kRotationBytes = std::int64_t{256} << 20;
constexpr std::int64_t kMinLaunches = 8;
constexpr std::size_t kSamples = 25;
constexpr std::int64_t kCopyBlock = 256;
constexpr std::int64_t kCopyPackBytes = 16;

std::size_t set_count(std::size_t bytes) {
  return std::clamp<std::int64_t>(
      divide_up(kRotationBytes, std::max<std::int64_t>(static_cast<std::int64_t>(bytes), 1)), 2, 64);
}

Owned<CUevent> make_event() {
  CUevent event = nullptr;
  check(tool_driver().EventCreate(&event, CU_EVENT_DEFAULT), "create an event");
  return {event, tool_driver().EventDestroy};
}

double median_time(std::size_t sets, const std::function<void(std::size_t set, CUstream)>& enqueue) {
  const ToolDriver& api = tool_driver();
  const auto stream = make_stream();
  const std::size_t launches = detail::round_up(kMinLaunches, static_cast<std::int64_t>(sets));
  const auto graph = capture(stream.get(), [&] {
    for (std::size_t i = 0; i < launches; ++i) enqueue(i % sets, stream.get());
  });
  const auto start = make_event();
  const auto stop = make_event();
  std::array<float, kSamples> milliseconds{};
  for (float& sample : milliseconds) {
    // The first replay keeps the GPU busy while the timed one is queued.
    check(api.GraphLaunch(graph.get(), stream.get()), "replay a graph");
    check(api.EventRecord(start.get(), stream.get()), "record an event");
    check(api.GraphLaunch(graph.get(), stream.get()), "replay a graph");
    check(api.EventRecord(stop.get(), stream.get()), "record an event");
    synchronize();
    check(api.EventElapsedTime(&sample, start.get(), stop.get()), "read an event");
  }
  std::ranges::sort(milliseconds);
  return milliseconds[kSamples / 2] * 1e3 / static_cast<double>(launches);
}

Kernel make_copy_kernel() {
  // Its own runtime, so that it is compiled whatever the config's on_miss says.
  Runtime runtime({.on_miss = OnMiss::compile});
  const auto file = std::ranges::find(detail::embedded_templates(), "copy.cuh", &detail::EmbeddedFile::name);
  runtime.add_template({.name = "copy", .source = std::string(file->text)});
  return runtime.create(KernelSpec{.template_name = "copy"});
}

}  // namespace

std::vector<Operands> rotating_operands(const OpSpec& spec, const Op& op, const HostTensors& inputs) {
  std::vector<Operands> sets;
  const std::size_t count = set_count(bytes_moved(spec, inputs));
  sets.reserve(count);
  while (sets.size() < count) sets.emplace_back(spec, op, inputs);
  return sets;
}

double time_op(const Op& op, const std::vector<Operands>& sets) {
  const DeviceBuffer scratch(kMaxScratchBytes);
  return median_time(sets.size(), [&](std::size_t set, CUstream stream) {
    detail::OperandList operands = sets[set].list();
    operands.scratch = {scratch.data(), scratch.size()};
    detail::launch(op, operands, stream);
  });
}

CopyFloor::CopyFloor() : kernel_(make_copy_kernel()) {}

double CopyFloor::time(std::size_t bytes) const {
  const std::int64_t packs = divide_up(static_cast<std::int64_t>(bytes / 2), kCopyPackBytes);
  const HostTensor data = random_tensor(DType::f16, {packs * kCopyPackBytes / 2}, 0);
  std::vector<DeviceBuffer> sources;
  std::vector<DeviceBuffer> copies;
  while (sources.size() < set_count(bytes)) {
    sources.emplace_back(data.bytes.size()).upload(0, data.bytes);
    copies.emplace_back(data.bytes.size());
  }
  const KernelLaunch launch{.grid = {static_cast<std::uint32_t>(divide_up(packs, kCopyBlock))}, .block = {kCopyBlock}};
  const double by_kernel = median_time(sources.size(), [&](std::size_t set, CUstream stream) {
    kernel_.launch(launch, stream, copies[set].data(), sources[set].data(), packs);
  });
  const double by_driver = median_time(
      sources.size(), [&](std::size_t set, CUstream stream) { copies[set].copy_from(sources[set], stream); });
  return std::min(by_kernel, by_driver);
}

}  // namespace fusejit::tools
