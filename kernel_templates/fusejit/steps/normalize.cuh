// v = (v - mean) * rstd, or v / norm. It also stores the statistics that the op asks for.
#pragma once

#include <fusejit/reduce.cuh>
#include <fusejit/steps/step.cuh>

namespace fusejit::kernels {

// Whether the mean and the factor are rounded to x's dtype before they are used, for round_stats.
enum class Statistics : u8 { exact, rounded };

template <class C, Norm Kind, Statistics Precision>
struct Normalize : Step {
  using R = Real<C>;
  using Part = NormPart<R, Kind>;
  using Result = Normalizer<R, Kind>;

  static constexpr Roles tensors() { return role_set(Role::mean, Role::variance, Role::rstd, Role::norm); }
  static constexpr Grain grain(Grain /*before*/) { return subtracts_mean(Kind) ? Grain::fine : Grain::scaled; }

  // As finish(), for schedules whose blocks have many units, and which set `results` from shared memory.
  FUSEJIT_DEVICE static Result conclude(const Arguments& args, const Part& total, i64 count, i64 index, bool reports) {
    const R eps = scalars<C>(args).eps;
    Result result{};
    if constexpr (subtracts_mean(Kind)) {
      result.factor = arch::reciprocal_root(variance_of(total) + eps);
      result.mean = mean_of(total);
      if constexpr (Kind == Norm::fine_layer) {
        result.mean_remainder = fma(total.sum, inverse_count(total), total.center - result.mean);
      }
      if (reports) {
        store_item<C, Role::mean>(args, index, result.mean);
        store_item<C, Role::variance>(args, index, variance_of(total));
      }
    } else if constexpr (Kind == Norm::rms) {
      const R inverse_count = 1 / static_cast<R>(greater<i64>(count, 1));
      result.factor = arch::reciprocal_root(fma(total.squares, inverse_count, eps));
    } else if constexpr (Kind == Norm::l2) {
      result.factor = arch::reciprocal_root(total.squares + eps);
      if (reports) store_item<C, Role::norm>(args, index, sqrt(total.squares + eps));
    } else {
      static_assert(Kind == Norm::l2_clamp);
      result.factor = lesser(arch::reciprocal_root(total.squares), arch::reciprocal(eps));
      if (reports) store_item<C, Role::norm>(args, index, greater(sqrt(total.squares), eps));
    }
    if (reports) store_item<C, Role::rstd>(args, index, result.factor);
    if constexpr (Precision == Statistics::rounded) {
      result.factor = round_through<TypeOf<C, Role::x>>(result.factor);
      if constexpr (subtracts_mean(Kind)) result.mean = round_through<TypeOf<C, Role::x>>(result.mean);
    }
    return result;
  }

  FUSEJIT_DEVICE void finish(const Arguments& args, const Part& total, i64 count, i64 index, bool reports) {
    results.items[0] = conclude(args, total, count, index, reports);
  }

  [[nodiscard]] FUSEJIT_DEVICE Product<R> value(const auto& /*at*/, const auto& in, int i) const {
    const Result& result = results.items[C::kRuns == 1 ? 0 : i % C::kPack * C::kRuns / C::kPack];
    R v = in[i];
    if constexpr (subtracts_mean(Kind)) v -= result.mean;
    if constexpr (Kind == Norm::fine_layer) v -= result.mean_remainder;
    return {v, result.factor};
  }

  Array<Result, C::kRuns> results;  // for each of a pack's equal runs
};

}  // namespace fusejit::kernels
