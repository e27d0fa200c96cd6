// The arithmetic of reductions. Every kind of part has these functions:
//   sequels(parts, ...)      the parts to put the next pack's values in
//   include_pack(parts, ...) puts a pack's values in
//   continued(part, later)   the part together with the sequel that came from it
//   centered(part)           the same part, in the form that is most accurate to join others to
//   merged(part, other)      joins any two parts
//   across(part, lanes)      joins the parts of an aligned run of lanes, and gives each lane the result
#pragma once

#include <fusejit/access/place.cuh>
#include <fusejit/common/parts.cuh>
#include <fusejit/lanes.cuh>

namespace fusejit::kernels {

template <class R>
FUSEJIT_DEVICE R inverse_count(const Moments<R>& part) {
  return arch::reciprocal(greater(part.count, R{1}));
}

template <class R>
FUSEJIT_DEVICE R mean_of(const Moments<R>& part) {
  return fma(part.sum, inverse_count(part), part.center);
}

template <class R>
FUSEJIT_DEVICE R variance_of(const Moments<R>& part) {
  const R offset = part.sum * inverse_count(part);
  return greater(fma(-offset, part.sum, part.squares) * inverse_count(part), R{0});
}

template <class R>
FUSEJIT_DEVICE Moments<R> about(const Moments<R>& part, R center) {
  const R step = part.center - center;
  const R sum = fma(part.count, step, part.sum);
  return {center, part.count, sum, fma(step, part.sum + sum, part.squares)};
}

template <class R>
FUSEJIT_DEVICE Moments<R> sequel(const Moments<R>& part, R first_value) {
  return {part.count > 0 ? part.center : first_value, 0, 0, 0};
}

template <class R>
FUSEJIT_DEVICE void include(Moments<R>& part, R value, bool exists) {
  const R offset = exists ? value - part.center : 0;
  part.sum += offset;
  part.squares = fma(offset, offset, part.squares);
}

template <class R>
FUSEJIT_DEVICE void count_in(Moments<R>& part, int values) {
  part.count += static_cast<R>(values);
}

template <class R>
FUSEJIT_DEVICE Moments<R> continued(const Moments<R>& part, const Moments<R>& later) {
  return {later.center, part.count + later.count, part.sum + later.sum, part.squares + later.squares};
}

template <class R>
FUSEJIT_DEVICE Moments<R> centered(const Moments<R>& part) {
  return about(part, mean_of(part));
}

template <class R>
FUSEJIT_DEVICE Moments<R> merged(const Moments<R>& part, const Moments<R>& other) {
  return continued(part, about(other, part.center));
}

template <class R>
FUSEJIT_DEVICE Moments<R> across_about(const Moments<R>& part, R center, int lanes) {
  return butterfly(about(part, center), lanes, [](const Moments<R>& mine, int mask) {
    return Moments<R>{mine.center, mine.count + from_partner(mine.count, mask), mine.sum + from_partner(mine.sum, mask),
                      mine.squares + from_partner(mine.squares, mask)};
  });
}

// The first lane of a run has values if any lane has, so its mean is the center for all.
template <class R>
FUSEJIT_DEVICE Moments<R> across(const Moments<R>& part, int lanes) {
  if (lanes == 1) return part;
  return across_about(part, from_lane(mean_of(part), lane_index() & -lanes), lanes);
}

// Joins twice, since the first lane may hold a single outlier, and sums of offsets from that round too coarsely.
template <class R>
FUSEJIT_DEVICE Moments<R> finely_across(const Moments<R>& part, int lanes) {
  return across_about(part, mean_of(across(part, lanes)), lanes);
}

template <class R>
FUSEJIT_DEVICE void include(Squares<R>& part, R value, bool exists) {
  part.squares = exists ? fma(value, value, part.squares) : part.squares;
}

template <class R>
FUSEJIT_DEVICE void count_in(Squares<R>& /*part*/, int /*values*/) {}

template <class R>
FUSEJIT_DEVICE Squares<R> merged(const Squares<R>& part, const Squares<R>& other) {
  return {part.squares + other.squares};
}

template <class R>
FUSEJIT_DEVICE Squares<R> continued(const Squares<R>& part, const Squares<R>& later) {
  return merged(part, later);
}

template <class R>
FUSEJIT_DEVICE Squares<R> across(const Squares<R>& part, int lanes) {
  return {sum_of_lanes(part.squares, lanes)};
}

template <class R>
FUSEJIT_DEVICE Peak<R> continued(const Peak<R>& /*part*/, const Peak<R>& later) {
  return later;
}

template <class R>
FUSEJIT_DEVICE Peak<R> merged(const Peak<R>& part, const Peak<R>& other) {
  return {arch::larger_magnitude(part.amax, other.amax)};
}

template <class R>
FUSEJIT_DEVICE Peak<R> across(Peak<R> part, int lanes) {
#pragma unroll
  for (int mask = 1; mask < kWarp; mask *= 2) {
    if (mask < lanes) part.amax = arch::larger_magnitude(part.amax, from_partner(part.amax, mask));
  }
  return part;
}

// Only moments have a center.
template <class Part>
FUSEJIT_DEVICE Part centered(const Part& part) {
  return part;
}

template <class Part>
FUSEJIT_DEVICE Part finely_across(const Part& part, int lanes) {
  return across(part, lanes);
}

template <class C>
FUSEJIT_DEVICE Peak<Real<C>> peak_of(const Outputs<C>& values, const Place<C>& place) {
  Real<C> amax = 0;
#pragma unroll
  for (int i = 0; i < C::kPack; ++i) {
    amax = arch::larger_magnitude(amax, C::kAligned || i < place.count ? values.items[i] : 0);
  }
  return {place.count > 0 ? amax : 0};
}

// A thread has a part for each of a pack's equal runs, since each may belong to another unit.
template <class C, class R, int Runs, class In>
FUSEJIT_DEVICE Array<Moments<R>, Runs> sequels(const Array<Moments<R>, Runs>& so_far, const In& values,
                                               const Place<C>& place) {
  constexpr int kRun = C::kPack / Runs;
  Array<Moments<R>, Runs> parts;
#pragma unroll
  for (int run = 0; run < Runs; ++run) {
    parts[run] = sequel(so_far.items[run], place.count > run * kRun ? values[run * kRun] : 0);
  }
  return parts;
}

template <class R, int Runs>
FUSEJIT_DEVICE Array<Squares<R>, Runs> sequels(const Array<Squares<R>, Runs>& /*so_far*/, const auto& /*values*/,
                                               const auto& /*place*/) {
  return {};
}

// A maximum loses nothing to rounding, so it simply carries on.
template <class R>
FUSEJIT_DEVICE Array<Peak<R>, 1> sequels(const Array<Peak<R>, 1>& so_far, const auto& /*values*/,
                                         const auto& /*place*/) {
  return so_far;
}

template <class C, class Part, int Runs, class In>
FUSEJIT_DEVICE void include_pack(Array<Part, Runs>& parts, const In& values, const Place<C>& place) {
  constexpr int kRun = C::kPack / Runs;
  constexpr bool kWhole = C::kAligned || C::kWhole;
  if (place.count == 0) return;
#pragma unroll
  for (int run = 0; run < Runs; ++run) {
    if (!kWhole && place.count <= run * kRun) continue;
    const int count = kWhole ? kRun : lesser(place.count - run * kRun, kRun);
    count_in(parts.items[run], count);
#pragma unroll
    for (int i = 0; i < kRun; ++i) include(parts.items[run], values[run * kRun + i], i < count);
  }
}

template <class C>
FUSEJIT_DEVICE void include_pack(Array<Peak<Real<C>>, 1>& parts, const Outputs<C>& values, const Place<C>& place) {
  parts.items[0] = merged(parts.items[0], peak_of<C>(values, place));
}

// The sequels of `so_far`, with the values of kPacks packs in them. Packs that exist come first.
template <class C, class Part, int Runs, class In>
FUSEJIT_DEVICE Array<Part, Runs> parts_of(const Array<Part, Runs>& so_far, const In* values, const Place<C>* places) {
  Array<Part, Runs> parts = sequels(so_far, values[0], places[0]);
#pragma unroll
  for (int k = 0; k < C::kPacks; ++k) include_pack(parts, values[k], places[k]);
  return parts;
}

// Some warps join their threads' parts through a slot each: all of them leave their own, and those that need the total
// then join the slots. Threads with values come first. The slots are in use until the block's next barrier.
template <class Part>
FUSEJIT_DEVICE void leave_in_slot(const Part& of_warp, Part* slot) {
  if (lane_index() == 0) *slot = of_warp;
  arch::block_barrier();
}

template <class Part>
FUSEJIT_DEVICE Part across_slots(const Part* slots, int warps, int lanes) {
  const int slot = lane_index() & (lanes - 1);
  return across(slot < warps ? slots[slot] : Part{}, lanes);
}

// Puts a part at the same place in the shared memory of another block of the cluster.
template <class Part>
FUSEJIT_DEVICE void send_part(Part* to, const Part& part, u64* signal, int rank) {
  constexpr int kWords = sizeof(Part) / 4;
  Array<u32, kWords> words;
  memcpy(&words, &part, sizeof(Part));
#pragma unroll
  for (int i = 0; i < kWords; ++i) arch::cluster_send(reinterpret_cast<u32*>(to) + i, words[i], signal, rank);
}

// Joins `read(0)` to `read(count - 1)` in a run of lanes. Parts with values come first.
template <class Part, class Read>
FUSEJIT_DEVICE Part across_list(int count, int lanes, Read read) {
  constexpr int kAtOnce = 4;  // reads in flight
  int first = lane_index() & (lanes - 1);
  Part total = first < count ? read(first) : Part{};
#pragma unroll 1
  for (first += lanes; first < count; first += kAtOnce * lanes) {
    Array<Part, kAtOnce> parts;
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) parts[k] = first + k * lanes < count ? read(first + k * lanes) : Part{};
    total = centered(total);
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) total = merged(total, parts[k]);
  }
  return across(total, lanes);
}

}  // namespace fusejit::kernels
