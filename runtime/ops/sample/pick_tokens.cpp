#include "runtime/ops/sample/pick_tokens.hpp"

namespace fusejit::detail::sample {
namespace {

using kernels::kWarp;
namespace device = kernels::sample;

constexpr int kWarps = 28;  // the most that leave a thread 72 registers; with 64, some targets spill
// From timings on an H200.
constexpr int kLeastPacksInMember = 512;
constexpr int kLeastThreads = 512;  // unless there are fewer packs

static_assert(device::kMostMembers <= kLargestCluster);

int shared_bytes_of(const OpSpec& spec) {
  return spec.has(Role::uniform) ? sizeof(device::Memory) : sizeof(device::PeakMemory);
}

}  // namespace

int threads_of(const OpSpec& spec, const Choice& choice) {
  return pinned_warps(spec, choice, kWarps, device::kMostThreads / kWarp) * kWarp;
}

OpPlan plan_tokens(const OpSpec& spec, Target target, const Choice& choice) {
  KernelSource source{"sample", "pick_tokens", describe(Variant::any_alignment), "SampleArguments",
                      threads_of(spec, choice)};
  source.min_blocks = 1;
  source.largest_cluster = device::kMostMembers;
  source.constant("kDraws", spec.has(Role::uniform));
  OpPlan plan{fmt::format("pick_tokens schedule, up to {} threads a block", source.block),
              sizeof(kernels::SampleArguments), shared_bytes_of(spec)};
  plan.kernels = {source};
  plan.bind = [=](const Capacity& capacity) { return bind_tokens(spec, target, choice, capacity); };
  return plan;
}

Geometry tokens_grid(const OpSpec& spec, const Choice& choice, std::int64_t rows, const Capacity& capacity,
                     kernels::SampleArguments& args) {
  // A row that starts within a pack may reach into one more.
  const std::int64_t packs =
      divide_up(args.width * static_cast<std::int64_t>(size_of(spec.dtype)), device::kPackBytes) + 1;
  auto members = static_cast<int>(std::clamp<std::int64_t>(packs / kLeastPacksInMember, 1, device::kMostMembers));
  while (members > 1 && capacity.clusters[members] < rows) --members;
  const std::int64_t for_one_batch = divide_up(packs, std::int64_t{members} * device::kBatch);
  const std::int64_t wanted = std::min(std::max<std::int64_t>(for_one_batch, kLeastThreads), packs);
  const auto threads = static_cast<int>(std::min<std::int64_t>(round_up(wanted, kWarp), threads_of(spec, choice)));
  args.members = make_divisor(members);
  args.groups_in_member = make_divisor(device::kGroups / members);
  args.trips = make_divisor(divide_up(packs, std::int64_t{members} * threads));
  return {.threads = threads, .blocks = rows * members, .shared_bytes = shared_bytes_of(spec), .cluster = members};
}

}  // namespace fusejit::detail::sample
