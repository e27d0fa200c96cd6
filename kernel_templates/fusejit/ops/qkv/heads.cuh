// The op qkv. A run of kThreads lanes takes a share of kRounds heads, which use the same angles and the same slot.
//
// A thread holds a couple of each head: two packs, so that it has both values of every pair that it turns. With a
// half-style run of 32 and packs of 8, the couples are at columns 0 and 16, and at 8 and 24. A head of more couples
// than a warp has lanes takes several trips, and is read twice if it is normalized.
//
// There is no list of steps. The config names the element types Weight, Angle and Cached, and has kRoundsBeforeWeight
// and a flag for each optional tensor of the keys and values.
#pragma once

#include <fusejit/access/rotary.cuh>
#include <fusejit/ops/qkv/head_share.cuh>
#include <fusejit/quotient.cuh>

namespace fusejit::kernels {

// Where a thread's two packs lie in a head.
template <class C>
struct Couple {
  using Rope = typename C::Rope;

  bool exists;
  bool turns;
  u32 columns[2];

  FUSEJIT_DEVICE explicit Couple(u32 number) {
    constexpr u32 kHalfRun = Rope::dims() / 2;
    const u32 first = number * C::kPack;
    exists = C::kWidth / 2 % (C::kThreads * C::kPack) == 0 || first < C::kWidth / 2;
    turns = !Rope::passes_some() || first + 1 <= kHalfRun;
    const bool adjacent = !Rope::is_half() && C::kPack == 1;
    columns[0] = turns ? Rope::turning(adjacent ? 2 * first : first) : Rope::passing(first - kHalfRun);
    columns[1] =
        turns ? columns[0] + (adjacent ? 1 : kHalfRun) : Rope::passing(first - kHalfRun + (C::kWidth / 2 - kHalfRun));
  }
};

// A couple's values in a tensor of type T.
template <class C, class T>
struct CoupleOf {
  Pack<T, C::kPack> packs[2];

  FUSEJIT_DEVICE Real<C> operator[](int i) const { return element(packs[i / C::kPack], i % C::kPack); }

  // NOLINTBEGIN(performance-no-int-to-ptr)
  FUSEJIT_DEVICE void load(u64 head, const Couple<C>& couple) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const auto* from = reinterpret_cast<const char*>(head + couple.columns[i] * sizeof(T));
      if constexpr (C::kAligned) {
        packs[i] = load_aligned<T, C::kPack>(from);
      } else {
        packs[i] = load_if_aligned<T, C::kPack>(from, C::kPack);
      }
    }
  }

  FUSEJIT_DEVICE static void store(u64 head, const Couple<C>& couple, const Real<C>* values) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      auto* to = reinterpret_cast<char*>(head + couple.columns[i] * sizeof(T));
      if constexpr (C::kAligned) {
        store_aligned(to, narrow<T, C::kPack>(values + i * C::kPack));
      } else {
        store_if_aligned(to, narrow<T, C::kPack>(values + i * C::kPack));
      }
    }
  }
  // NOLINTEND(performance-no-int-to-ptr)
};

// The cosines and sines of a couple's pairs.
template <class C>
class CoupleAngles {
 public:
  FUSEJIT_DEVICE void load(const HeadArguments& args, const HeadShare<C>& share, const Couple<C>& couple,
                           u32 position) {
#pragma unroll
    for (int table = 0; table < 2; ++table) {
      const u64 row =
          share.tables[table] + (Has<C, Role::positions> ? position * args.angles.position_strides[table] : 0);
#pragma unroll
      for (int i = 0; i < kPacks; ++i) {
        packs_[table][i] = load_angles<T, C::kAngles, C::kAligned>(row, C::Rope::angle_of(couple.columns[i]),
                                                                   args.angles.entry_strides[table]);
      }
    }
  }

  FUSEJIT_DEVICE void turn(Real<C>* values) const {
#pragma unroll
    for (int pair = 0; pair < C::kPack; ++pair) {
      const int first = C::Rope::has_pairs_in_pack() ? 2 * pair : pair;
      const int second = C::Rope::has_pairs_in_pack() ? first + 1 : C::kPack + pair;
      const auto entry = [&](int table, int value) -> Real<C> {
        const int place = C::Rope::has_full_tables() ? value : pair;
        return element(packs_[table][place / C::kAngles], place % C::kAngles);
      };
      const Real<C> before = values[first];
      values[first] = turned(before, -values[second], entry(0, first), entry(1, first));
      values[second] = turned(values[second], before, entry(0, second), entry(1, second));
    }
  }

 private:
  using T = typename C::Angle;
  static constexpr int kPacks = C::Rope::has_full_tables() ? 2 : C::kPack / C::kAngles;

  Pack<T, C::kAngles> packs_[2][kPacks];
};

// One thread's work on a share. Each load is issued before any that comes later is waited for.
template <class C>
class HeadWork {
  using R = Real<C>;
  using Source = CoupleOf<C, TypeOf<C, Role::x>>;
  using Weight = CoupleOf<C, typename C::Weight>;
  using Cached = typename C::Cached;

  static constexpr int kValuesInCouple = 2 * C::kPack;
  static constexpr int kTrips = (C::kWidth / kValuesInCouple + C::kThreads - 1) / C::kThreads;
  static constexpr bool kNormalizes = Has<C, Role::weight> || C::kHasKeyWeight;

 public:
  FUSEJIT_DEVICE HeadWork(const HeadArguments& args, const HeadShare<C>& share, u32 lane)
      : args_(args), share_(share), lane_(lane) {}

  FUSEJIT_DEVICE void prefetch() const {
    const Couple<C> couple(lane_);
    if (share_.heads <= 0 || !couple.exists) return;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto ask = [](u64 address) { arch::prefetch_to_l2(reinterpret_cast<const void*>(address)); };
#pragma unroll
    for (int round = 0; round < C::kRounds && round < share_.heads; ++round) {
      for (const u32 column : couple.columns) ask(source_of(round) + column * sizeof(TypeOf<C, Role::x>));
    }
    // L2 serves the requests for one line in turn, so few threads ask for what many will read.
    if (share_.first_head != 0) return;
    if (Has<C, Role::positions> && share_.rotates()) ask(share_.position);
    if (share_.reads_slot()) ask(share_.slot);
    if (share_.normalizes() && share_.in_first_token) {
      for (const u32 column : couple.columns) ask(weight_of(0) + column * sizeof(typename C::Weight));
    }
  }

  FUSEJIT_DEVICE void run() {
    if (share_.heads > 0) load_indices();
    R squares[C::kRounds]{};
#pragma unroll 1
    for (int trip = 0; kNormalizes && kTrips > 1 && trip < kTrips; ++trip) {
      load_sources(Couple<C>(trip * C::kThreads + lane_));
      add_squares(squares);
    }
#pragma unroll 1
    for (int trip = 0; trip < kTrips; ++trip) {
      const Couple<C> couple(trip * C::kThreads + lane_);
      load_sources(couple);
      if (couple.exists && share_.heads > 0) load_parameters(couple);
      if constexpr (kNormalizes && kTrips == 1) add_squares(squares);
#pragma unroll
      for (int round = 0; round < C::kRounds; ++round) {
        const R total = kNormalizes ? sum_of_lanes(squares[round], C::kThreads) : 0;
        if (couple.exists && round < share_.heads) finish(couple, round, total);
      }
    }
  }

 private:
  [[nodiscard]] FUSEJIT_DEVICE u64 head(int round) const { return share_.first_head + round; }
  [[nodiscard]] FUSEJIT_DEVICE u64 source_of(int round) const {
    return share_.source + head(round) * args_.sources[share_.kind].head_stride;
  }
  [[nodiscard]] FUSEJIT_DEVICE u64 weight_of(int round) const {
    const HeadWeight& weight = args_.weights[share_.query_or_key()];
    return reinterpret_cast<u64>(weight.begin) + (C::kPerHead ? head(round) * weight.head_stride : 0);
  }
  [[nodiscard]] FUSEJIT_DEVICE bool has_angles() const {
    return !Has<C, Role::positions> || position_ < args_.angles.positions;
  }

  // One of `places` counts from the page's end if it is negative.
  [[nodiscard]] FUSEJIT_DEVICE u64 slot() const {
    if constexpr (!C::kHasPlaces) return slot_;
    const i64 place = args_.wide_slots ? static_cast<i64>(slot_) : static_cast<int>(slot_);
    return place < 0 ? place + args_.slot_bound : place;
  }
  [[nodiscard]] FUSEJIT_DEVICE bool has_slot() const { return slot() < args_.slot_bound; }

  FUSEJIT_DEVICE void load_indices() {
    if (Has<C, Role::positions> && share_.rotates()) position_ = load_index(share_.position, args_.wide_positions);
    if (share_.reads_slot()) slot_ = load_index(share_.slot, args_.wide_slots);
    if (share_.has_scale()) scale_ = element(load_aligned<f32, 1>(args_.caches[share_.key_or_value()].scale), 0);
  }

  FUSEJIT_DEVICE void load_sources(const Couple<C>& couple) {
#pragma unroll
    for (int round = 0; round < C::kRounds; ++round) {
      sources_[round] = {};
      if (couple.exists && round < share_.heads) sources_[round].load(source_of(round), couple);
    }
  }

  FUSEJIT_DEVICE void load_parameters(const Couple<C>& couple) {
#pragma unroll
    for (int round = 0; round < (C::kPerHead ? C::kRounds : 1); ++round) {
      if (share_.normalizes() && round < share_.heads) weights_[round].load(weight_of(round), couple);
    }
    if (share_.rotates() && couple.turns && has_angles()) {
      angles_.load(args_, share_, couple, static_cast<u32>(position_));
    }
  }

  FUSEJIT_DEVICE void add_squares(R* squares) const {
#pragma unroll
    for (int round = 0; round < C::kRounds; ++round) {
#pragma unroll
      for (int i = 0; i < kValuesInCouple; ++i) {
        squares[round] = fma(sources_[round][i], sources_[round][i], squares[round]);
      }
    }
  }

  // `squares` is the sum over the whole head.
  FUSEJIT_DEVICE void finish(const Couple<C>& couple, int round, R squares) const {
    R values[kValuesInCouple];
#pragma unroll
    for (int i = 0; i < kValuesInCouple; ++i) values[i] = sources_[round][i];
    if (share_.normalizes()) normalize(values, weights_[C::kPerHead ? round : 0], squares);
    if (share_.rotates() && couple.turns) angles_.turn(values);
    if ((!has_angles() && share_.rotates()) || (share_.is(kQueries, C::kHasPlaces) && !has_slot())) {
#pragma unroll
      for (R& value : values) value = lost_value();
    }
    if (share_.has_result()) {
      Source::store(share_.result + head(round) * args_.results[share_.query_or_key()].head_stride, couple, values);
    }
    if (share_.has_cache() && has_slot()) cache(couple, round, values);
  }

  FUSEJIT_DEVICE void normalize(R* values, const Weight& weight, R squares) const {
    const auto [eps, weight_offset] = for_real<R>(args_.scalars);
    const R factor = arch::reciprocal_root(fma(squares, 1 / static_cast<R>(C::kWidth), eps));
#pragma unroll
    for (int i = 0; i < kValuesInCouple; ++i) {
      R v = values[i] * factor;
      if constexpr (C::kRoundsBeforeWeight) v = round_through<TypeOf<C, Role::x>>(v);
      values[i] = v * (weight_offset + weight[i]);
    }
  }

  FUSEJIT_DEVICE void cache(const Couple<C>& couple, int round, R* values) const {
    if constexpr (format_of(Cached{}).coding != Coding::real) {
      // As Quantize divides by static_scale.
      const R balance = balancing_power(scale_);
      const R scale = scale_ * balance;
      const R inverse = arch::reciprocal(scale);
#pragma unroll
      for (int i = 0; i < kValuesInCouple; ++i) values[i] = quotient_to_odd(values[i] * balance, scale, inverse);
    }
    const PagedCache& to = args_.caches[share_.key_or_value()];
    const u32 block = C::kHasPlaces ? share_.sequence : divide(static_cast<u32>(slot()), args_.per_block);
    const u32 place = static_cast<u32>(slot()) - (C::kHasPlaces ? 0 : block * static_cast<u32>(args_.per_block.value));
    CoupleOf<C, Cached>::store(reinterpret_cast<u64>(to.begin) + block * to.block_stride + place * to.place_stride +
                                   head(round) * to.head_stride,
                               couple, values);
  }

  const HeadArguments& args_;
  const HeadShare<C>& share_;
  u32 lane_;  // among the share's
  u64 position_ = 0;
  u64 slot_ = 0;
  f32 scale_ = 1;
  Source sources_[C::kRounds];
  Weight weights_[C::kPerHead ? C::kRounds : 1]{};
  CoupleAngles<C> angles_{};
};

template <class C>
FUSEJIT_DEVICE void heads(const HeadArguments& args) {
  const auto thread = static_cast<u32>(arch::thread_index());
  const HeadShare<C> share(args, arch::block_index() * (C::kBlock / C::kThreads) + thread / C::kThreads);
  HeadWork<C> work(args, share, thread % C::kThreads);
  if (C::kAligned && starts_early(args)) work.prefetch();
  enter_stream_order(args);
  work.run();
}

}  // namespace fusejit::kernels
