#include "runtime/planning/heads_geometry.hpp"

#include "runtime/planning/h100_fit.hpp"
#include "runtime/support/integers.hpp"

namespace fusejit::detail {

Geometry heads_geometry(const Plan& plan, std::int64_t tokens, bool aligned, const Capacity& capacity,
                        kernels::HeadArguments& args) {
  const std::int64_t heads = tokens * (std::int64_t{args.heads[0]} + args.heads[1] + args.heads[2]);
  const bool few = heads * plan.general().rows.threads <= std::int64_t{capacity.sms} * h100::kFewRowsThreadsPerSm;
  const KernelPlan* found = aligned ? plan.find(Schedule::heads, few ? Variant::few_rows : Variant::aligned) : nullptr;
  const KernelPlan& kernel = found != nullptr ? *found : plan.general();

  std::int64_t shares_per_token = 0;
  for (const int kind : {kernels::kQueries, kernels::kKeys, kernels::kValues}) {
    args.first_shares[kind] = static_cast<kernels::u32>(shares_per_token);
    shares_per_token += divide_up(args.heads[kind], kernel.rows.rounds);
  }
  args.shares_per_token = make_divisor(shares_per_token);
  args.shares = static_cast<kernels::u32>(tokens * shares_per_token);
  return {.blocks = divide_up(args.shares, kernel.block / kernel.rows.threads),
          .threads = kernel.block,
          .kernel = static_cast<int>(&kernel - plan.kernels.data())};
}

}  // namespace fusejit::detail
