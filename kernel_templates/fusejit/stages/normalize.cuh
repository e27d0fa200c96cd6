// From a finished reduction to the mean and factor that normalize, and to the statistics on request.
#pragma once

#include <fusejit/stages/statistics.cuh>

namespace fusejit::kernels {

// Each form has only what it needs, since tiles and short groups read one from shared memory for every few elements.
template <class R>
struct Scaling {
  R factor;

  [[nodiscard]] FUSEJIT_DEVICE R centered(R value) const { return value; }
};

template <class R>
struct alignas(2 * sizeof(R)) Standardizing {
  R factor;
  R mean;

  [[nodiscard]] FUSEJIT_DEVICE R centered(R value) const { return value - mean; }
};

template <class R>
struct alignas(16) FinelyStandardizing {
  R factor;
  R mean;
  R mean_remainder;  // what rounding took from the mean, which a narrow spread magnifies

  [[nodiscard]] FUSEJIT_DEVICE R centered(R value) const { return value - mean - mean_remainder; }
};

template <class C>
inline constexpr bool kKeepsRemainder = sizeof(typename C::X) >= 4 && !C::kRoundStats;

template <class C>
using Normalizer = Choose<C::kNorm != Norm::layer, Scaling<Real<C>>,
                          Choose<kKeepsRemainder<C>, FinelyStandardizing<Real<C>>, Standardizing<Real<C>>>>;

// `count` is the number of values reduced. Exactly one thread `reports` each statistic, at `index`.
template <class C>
FUSEJIT_DEVICE Normalizer<C> conclude(const Arguments& args, const Statistic<C>& total, i64 count, i64 index,
                                      bool reports) {
  using R = Real<C>;
  const R eps = scalars<C>(args).eps;
  Normalizer<C> result{};
  if constexpr (C::kNorm == Norm::layer) {
    result.factor = arch::reciprocal_root(total.variance() + eps);
    result.mean = total.mean();
    if constexpr (kKeepsRemainder<C>) {
      result.mean_remainder = fma(total.sum, total.inverse_count(), total.center - result.mean);
    }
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
    result.factor = round_through<typename C::X>(result.factor);
    if constexpr (C::kNorm == Norm::layer) result.mean = round_through<typename C::X>(result.mean);
  }
  return result;
}

}  // namespace fusejit::kernels
