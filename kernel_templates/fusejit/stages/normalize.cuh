// From a finished reduction to the mean and factor that normalize, and to the statistics on request.
#pragma once

#include <fusejit/stages/statistics.cuh>

namespace fusejit::kernels {

template <class C>
struct alignas(2 * sizeof(Real<C>)) Normalizer {
  Real<C> mean;
  Real<C> factor;
  Real<C> mean_remainder;  // what rounding took from the mean, which a narrow spread magnifies
};

// `count` is the number of values reduced. Exactly one thread `reports` each statistic, at `index`.
template <class C>
FUSEJIT_DEVICE Normalizer<C> conclude(const Arguments& args, const Statistic<C>& total, i64 count, i64 index,
                                      bool reports) {
  using R = Real<C>;
  const R eps = scalars<C>(args).eps;
  Normalizer<C> result{};
  if constexpr (C::kNorm == Norm::layer) {
    result = {total.mean(), arch::reciprocal_root(total.variance() + eps),
              fma(total.sum, total.inverse_count(), total.center - total.mean())};
    if (reports) {
      store_item<C, Role::mean, R>(args, index, result.mean);
      store_item<C, Role::variance, R>(args, index, total.variance());
    }
  } else if constexpr (C::kNorm == Norm::rms) {
    const R inverse_count = 1 / static_cast<R>(greater<i64>(count, 1));
    result.factor = arch::reciprocal_root(fma(total.squares, inverse_count, eps));
  } else if constexpr (C::kNorm == Norm::l2) {
    result.factor = arch::reciprocal_root(total.squares + eps);
    if (reports) store_item<C, Role::norm, typename C::X>(args, index, sqrt(total.squares + eps));
  } else {
    result.factor = lesser(arch::reciprocal_root(total.squares), arch::reciprocal(eps));
    if (reports) store_item<C, Role::norm, typename C::X>(args, index, greater(sqrt(total.squares), eps));
  }
  if (reports) store_item<C, Role::rstd, R>(args, index, result.factor);
  if constexpr (C::kRoundStats) {
    result = {round_through<typename C::X>(result.mean), round_through<typename C::X>(result.factor), 0};
  }
  return result;
}

}  // namespace fusejit::kernels
