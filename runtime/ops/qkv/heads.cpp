#include "runtime/ops/qkv/heads.hpp"

#include <numeric>

#include "runtime/planning/render.hpp"

namespace fusejit::detail::qkv {
namespace {

// From timings on an H100.
constexpr int kBlock = 128;
constexpr int kThreadsPerSm = 1024;
constexpr int kHeadsInShare = 2;
constexpr int kFewRowsThreadsPerSm = 512;  // up to here, latency counts for more than occupancy

// The kernel always needs a `Rope`, so without the key it rotates zero dims.
Rotation turning_of(const OpSpec& spec) {
  return spec.rope ? rotation_of(spec) : Rotation{RopeStyle::half, spec.width(), spec.width(), 0, 0};
}

KernelSource source_of(const OpSpec& spec, const HeadsPlan& plan, const HeadsKernel& kernel) {
  KernelSource source{"qkv", "heads", describe(kernel.variant), "HeadArguments", plan.block};
  if (kernel.variant == Variant::aligned) source.min_blocks = kThreadsPerSm / plan.block;
  source.type("Weight", name_of(dtype_of(spec, Role::weight)));
  source.type("Angle", name_of(spec.rope ? dtype_of(spec, Role::cos) : spec.dtype));
  source.type("Cached", name_of(dtype_of(spec, Role::k_cache)));
  add_rotation(source, turning_of(spec), plan.pack);
  source.constant("kHasKeyWeight", spec.has(Role::k_weight));
  source.constant("kHasKeyResult", spec.has(Role::k_out));
  source.constant("kHasKeyCache", spec.has(Role::k_cache));
  source.constant("kHasValueCache", spec.has(Role::v_cache));
  source.constant("kHasPlaces", spec.has(Role::places));
  source.constant("kHasKeyScale", spec.has(Role::k_scale));
  source.constant("kHasValueScale", spec.has(Role::v_scale));
  source.constant("kRoundsBeforeWeight", spec.round_before_weight);
  source.constant("kWidth", spec.width());
  source.constant("kThreads", plan.lanes);
  source.constant("kRounds", kernel.heads_in_share);
  source.constant("kPack", plan.pack);
  source.flag("kAligned", plan.pack == 1 || kernel.variant != Variant::any_alignment);
  return source;
}

}  // namespace

int pack_of(const OpSpec& spec, const Choice& choice) {
  const int widest = choice.pack_size != 0 ? choice.pack_size : kAccessBytes / static_cast<int>(size_of(spec.dtype));
  const Rotation rotation = turning_of(spec);
  return static_cast<int>(std::gcd(std::gcd(widest, spec.width() / 2), std::gcd(rotation.dims / 2, rotation.offset)));
}

OpPlan plan_heads(const OpSpec& spec, Target target, const Choice& choice) {
  const int pack = pack_of(spec, choice);
  const auto lanes =
      static_cast<int>(power_of_two_above(std::min<std::int64_t>(spec.width() / 2 / pack, kernels::kWarp)));
  HeadsPlan heads{pack, lanes, choice.block_size != 0 ? choice.block_size : kBlock, {{Variant::any_alignment}}};
  if (heads.pack > 1) {
    heads.kernels.insert(heads.kernels.end(), {{Variant::few_rows}, {Variant::aligned, kHeadsInShare}});
  }

  OpPlan plan{fmt::format("heads schedule, {} values a pack, {} threads a head", heads.pack, heads.lanes),
              sizeof(kernels::HeadArguments)};
  for (const HeadsKernel& kernel : heads.kernels) plan.kernels.push_back(source_of(spec, heads, kernel));
  plan.bind = [=](const Capacity& capacity) { return bind_heads(spec, target, choice, heads, capacity); };
  return plan;
}

Geometry heads_grid(const HeadsPlan& plan, std::int64_t tokens, bool aligned, const Capacity& capacity,
                    kernels::HeadArguments& args) {
  const std::int64_t heads = tokens * (std::int64_t{args.heads[0]} + args.heads[1] + args.heads[2]);
  const bool few = heads * plan.lanes <= std::int64_t{capacity.sms} * kFewRowsThreadsPerSm;
  const Variant variant =
      !aligned || plan.pack == 1 ? Variant::any_alignment : (few ? Variant::few_rows : Variant::aligned);
  const auto kernel = std::ranges::find(plan.kernels, variant, &HeadsKernel::variant);

  std::int64_t shares_per_token = 0;
  for (const int kind : {kernels::kQueries, kernels::kKeys, kernels::kValues}) {
    args.first_shares[kind] = static_cast<kernels::u32>(shares_per_token);
    shares_per_token += divide_up(args.heads[kind], kernel->heads_in_share);
  }
  args.shares_per_token = make_divisor(shares_per_token);
  args.shares = static_cast<kernels::u32>(tokens * shares_per_token);
  return {.kernel = static_cast<int>(kernel - plan.kernels.begin()),
          .threads = plan.block,
          .blocks = divide_up(args.shares, plan.block / plan.lanes)};
}

}  // namespace fusejit::detail::qkv
