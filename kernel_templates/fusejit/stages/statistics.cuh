// The quantities that schedules reduce. Each has the same interface: a zero-initialized value is empty,
// `merged` joins two parts in a thread, and `across` joins those of an aligned run of lanes.
#pragma once

#include <fusejit/lanes.cuh>
#include <fusejit/stages/add.cuh>

namespace fusejit::kernels {

// Sums of (value - center) and its square. The center starts as one of the values and follows their
// mean, so a large mean cancels nothing, and a constant input has exactly zero variance.
template <class Real>
struct alignas(16) Moments {
  Real center;
  Real count;
  Real sum;
  Real squares;

  [[nodiscard]] FUSEJIT_DEVICE Real inverse_count() const { return arch::reciprocal(greater(count, Real{1})); }
  [[nodiscard]] FUSEJIT_DEVICE Real mean() const { return fma(sum, inverse_count(), center); }

  [[nodiscard]] FUSEJIT_DEVICE Real variance() const {
    const Real offset = sum * inverse_count();
    return greater(fma(-offset, sum, squares) * inverse_count(), Real{0});
  }

  [[nodiscard]] FUSEJIT_DEVICE Moments about(Real new_center) const {
    const Real step = center - new_center;
    const Real new_sum = fma(count, step, sum);
    return {new_center, count, new_sum, fma(step, sum + new_sum, squares)};
  }

  // An empty part that suits the values to come, of which `first` is one.
  [[nodiscard]] FUSEJIT_DEVICE Moments sequel(Real first) const { return {count > 0 ? center : first, 0, 0, 0}; }

  FUSEJIT_DEVICE void include(Real value, bool exists) {
    const Real offset = exists ? value - center : 0;
    sum += offset;
    squares = fma(offset, offset, squares);
  }
  FUSEJIT_DEVICE void counted(int values) { count += static_cast<Real>(values); }

  [[nodiscard]] FUSEJIT_DEVICE Moments centered() const { return about(mean()); }

  // With a part that came from sequel().
  [[nodiscard]] FUSEJIT_DEVICE Moments continued(const Moments& part) const {
    return {part.center, count + part.count, sum + part.sum, squares + part.squares};
  }

  [[nodiscard]] FUSEJIT_DEVICE Moments merged(const Moments& other) const { return continued(other.about(center)); }

  // The first lane of a run has values if any lane has.
  [[nodiscard]] FUSEJIT_DEVICE Moments across(int lanes) const {
    if (lanes == 1) return *this;
    return butterfly(about(from_lane(mean(), lane_index() & -lanes)), lanes, [](const Moments& mine, int mask) {
      return Moments{mine.center, mine.count + from_partner(mine.count, mask), mine.sum + from_partner(mine.sum, mask),
                     mine.squares + from_partner(mine.squares, mask)};
    });
  }
};

template <class Real>
struct Squares {
  Real squares;

  [[nodiscard]] FUSEJIT_DEVICE Squares sequel(Real /*first*/) const { return {}; }
  FUSEJIT_DEVICE void include(Real value, bool exists) { squares = exists ? fma(value, value, squares) : squares; }
  FUSEJIT_DEVICE void counted(int /*values*/) {}
  [[nodiscard]] FUSEJIT_DEVICE Squares centered() const { return *this; }
  [[nodiscard]] FUSEJIT_DEVICE Squares continued(const Squares& part) const { return merged(part); }
  [[nodiscard]] FUSEJIT_DEVICE Squares merged(const Squares& other) const { return {squares + other.squares}; }
  [[nodiscard]] FUSEJIT_DEVICE Squares across(int lanes) const { return {sum_of_lanes(squares, lanes)}; }
};

// The largest magnitude, ignoring NaN.
template <class Real>
struct Peak {
  Real amax;

  [[nodiscard]] FUSEJIT_DEVICE Peak centered() const { return *this; }
  [[nodiscard]] FUSEJIT_DEVICE Peak merged(const Peak& other) const { return {fmax(amax, other.amax)}; }
  [[nodiscard]] FUSEJIT_DEVICE Peak across(int lanes) const { return {max_of_lanes(amax, lanes)}; }
};

template <class C>
using Statistic = Choose<C::kNorm == Norm::layer, Moments<Real<C>>, Squares<Real<C>>>;

template <class C>
FUSEJIT_DEVICE Peak<Real<C>> peak_of(const Outputs<C>& values, const Place<C>& place) {
  Real<C> amax = 0;
#pragma unroll
  for (int i = 0; i < C::kPack; ++i) amax = fmax(amax, C::kAligned || i < place.count ? fabs(values[i]) : 0);
  return {place.count > 0 ? amax : 0};
}

// The parts that some packs add to `so_far`, for each of a pack's equal runs. Packs that exist come first.
template <class C, int Runs, int Packs>
FUSEJIT_DEVICE Array<Statistic<C>, Runs> statistics_of(const Array<Statistic<C>, Runs>& so_far,
                                                       const Array<Held<C>, Packs>& held,
                                                       const Array<Place<C>, Packs>& places) {
  constexpr int kRun = C::kPack / Runs;
  Array<Statistic<C>, Runs> parts;
#pragma unroll
  for (int run = 0; run < Runs; ++run) {
    parts[run] = so_far[run].sequel(places[0].count > run * kRun ? held[0][run * kRun] : 0);
  }
#pragma unroll
  for (int k = 0; k < Packs; ++k) {
    if (places[k].count == 0) continue;
#pragma unroll
    for (int run = 0; run < Runs; ++run) {
      constexpr bool kWhole = C::kAligned || C::kWhole;
      if (!kWhole && places[k].count <= run * kRun) continue;
      const int count = kWhole ? kRun : lesser(places[k].count - run * kRun, kRun);
      parts[run].counted(count);
#pragma unroll
      for (int i = 0; i < kRun; ++i) parts[run].include(held[k][run * kRun + i], i < count);
    }
  }
  return parts;
}

// Joins one value of each thread of a block, through one slot a warp. Threads with values come first.
// The slots are in use until the block's next barrier.
template <class S>
FUSEJIT_DEVICE S across_block(S mine, S* slots, int warps, int lanes) {
  mine = mine.across(kWarp);
  if (lane_index() == 0) slots[arch::thread_index() / kWarp] = mine;
  arch::block_barrier();
  const int slot = lane_index() & (lanes - 1);
  return (slot < warps ? slots[slot] : S{}).across(lanes);
}

// Joins `read(0)` to `read(count - 1)` in a run of lanes. Parts with values come first.
template <class S, class Read>
FUSEJIT_DEVICE S across_list(int count, int lanes, Read read) {
  constexpr int kAtOnce = 4;  // reads in flight
  int first = lane_index() & (lanes - 1);
  S total = first < count ? read(first) : S{};
#pragma unroll 1
  for (first += lanes; first < count; first += kAtOnce * lanes) {
    Array<S, kAtOnce> parts;
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) parts[k] = first + k * lanes < count ? read(first + k * lanes) : S{};
    total = total.centered();
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) total = total.merged(parts[k]);
  }
  return total.across(lanes);
}

}  // namespace fusejit::kernels
