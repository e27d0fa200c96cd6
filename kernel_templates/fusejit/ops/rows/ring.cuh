// The passes where h is x, and aligned. Packs are copied to shared memory without passing through registers, so all
// slots can be in flight at once, and a slot is asked for again as soon as it is read.
//
// The first `kept_trips` stay in their slots. Any that the others have no room for pass through those in turn, as
// through a ring, and are read a second time. The oldest trips are the ones to keep, since L2 still has the newest.
// A lap is a run of trips in adjacent slots. With 6 slots, of which 2 are kept, and 12 trips:
//
//   slot    0  1  2  3  4  5
//   trips   0  1  2  3  4  5
//                 6  7  8  9
//                10 11
//
// Instructions bound these passes, so each loop ends at the thread's last pack and tests for little else. It advances
// its walks trip by trip, since the assembler would work out `locate(trip)` from the start each time.
#pragma once

#include <fusejit/arch/streaming.cuh>
#include <fusejit/ops/rows/slots.cuh>

namespace fusejit::kernels {

template <class C, class Locate>
class Ring {
  static_assert(C::Steps::First::is_empty() && !C::kGated && !Combines<C>);

 public:
  FUSEJIT_DEVICE Ring(const Arguments& args, const Locate& locate)
      : args_(args), locate_(locate), trips_(locate.own_trips()) {}

  [[nodiscard]] FUSEJIT_DEVICE int held() const { return lesser(trips_, slots()); }

  // Asks for what the launch reads first. The second of two launches starts as a first pass would have ended.
  FUSEJIT_DEVICE void fill() const {
    const bool starts_at_end = args_.team.phase == Phase::apply && overflows();
    request<4>(0, 0, starts_at_end ? kept() : held());
    if (!starts_at_end) return;
    const int last = last_lap(trips_);
    request(last, kept(), trips_ - last);
    request(trips_ - turn(), kept() + trips_ - last, last + turn() - trips_);
  }

  // In the order of the sums in batches.cuh, so that both give the same bits.
  template <class Part, int Runs>
  [[nodiscard]] FUSEJIT_DEVICE Array<Part, Runs> first_pass() const {
    constexpr int kStillComing = 8;  // copies that may be in flight while a batch is summed
    const Place<C> whole{{}, 0, C::kPack, false};
    Array<Part, Runs> mine{};
    int first = 0;
    int requested = held();
    Held<C>* slot = slot_at(0);
#pragma unroll 1
    for (int slot_number = 0; first + C::kPacks <= trips_; first += C::kPacks) {
      if (requested - first >= C::kPacks + kStillComing) {
        arch::wait_for_groups_but<kStillComing>();
      } else {
        arch::wait_for_groups_but<0>();
      }
      keep_centered<C>(mine, first);
      Array<Held<C>, C::kPacks> held;
#pragma unroll
      for (int k = 0; k < C::kPacks; ++k, slot += arch::block_threads()) held[k] = *slot;
      Array<Part, Runs> later = sequels(mine, held[0], whole);
#pragma unroll
      for (int k = 0; k < C::kPacks; ++k) include_pack(later, held[k], whole);
      continue_with(mine, later);

      if (!overflows()) continue;
      const int packs = first < kept() ? 0 : lesser(trips_ - requested, C::kPacks);
      request(requested, slot_number, packs);
      requested += packs;
      slot_number = slot_number + C::kPacks == slots() ? kept() : slot_number + C::kPacks;
      slot = slot_at(slot_number);
    }
    if (first < trips_) {
      arch::wait_for_groups_but<0>();
      keep_centered<C>(mine, first);
      Array<Part, Runs> later = sequels(mine, *slot, whole);
#pragma unroll 1
      for (; first < trips_; ++first, slot += arch::block_threads()) include_pack(later, Held<C>(*slot), whole);
      continue_with(mine, later);
    }
    arch::warp_barrier();  // for the shuffles that follow, since the lanes' loops may have parted
    return mine;
  }

  // The kept trips are a lap of their own here.
  FUSEJIT_DEVICE void middle_pass(const auto& load, const auto& visit) const {
    if (overflows()) request(kept(), kept(), turn());
#pragma unroll 1
    for (int begin = 0, end = 0; begin < visits(); begin = end) {
      const bool is_kept = begin < kept();
      end = is_kept ? kept() : begin + turn();
      take_lap({from(locate_, begin), slot_at(is_kept ? 0 : kept()), from(locate_, end), is_kept ? 0 : trips_ - end},
               lesser(end, visits()) - begin, load, visit);
    }
  }

  // Takes the laps from the last to the first, since the ring has the last, and L2 most likely the one before.
  FUSEJIT_DEVICE void last_pass(const Locate& next, int next_packs, const auto& load, const auto& visit) const {
    int end = visits();
#pragma unroll 1
    for (int begin = last_lap(end);; end = begin, begin -= turn()) {
      const bool is_first = C::kResident || begin == kept();
      if (is_first) begin = 0;
      take_lap({from(locate_, begin), slot_at(is_first ? 0 : kept()), is_first ? next : from(locate_, begin - turn()),
                is_first ? next_packs : turn()},
               end - begin, load, visit);
      if (is_first) break;
    }
    if (end < next_packs) Ring(args_, next).request(end, end, next_packs - end);
  }

 private:
  // A lap in progress. Its next `refills` slots go on with the trips of `refill`.
  struct Lap {
    Locate walk;
    Held<C>* slot;
    Locate refill;
    int refills;
  };

  // Then a thread's parameters change only with its line, and it loads them a trip before that.
  static constexpr bool kLinesAreChannels = C::kView == View::channels_first && !C::kStridedAxis;

  // The packs that a thread takes through the steps together, so that one's arithmetic fills the other's waits. A
  // resident tile lacks the registers for that, and a strided axis has too little arithmetic to gain.
  static constexpr int kAtOnce = C::kResident || C::kStridedAxis ? 1 : lesser(C::kPacks, 2);

  [[nodiscard]] FUSEJIT_DEVICE int slots() const { return C::kResident ? trips_ : args_.team.held_trips; }
  [[nodiscard]] FUSEJIT_DEVICE int kept() const { return args_.team.kept_trips; }
  [[nodiscard]] FUSEJIT_DEVICE int turn() const { return slots() - kept(); }
  [[nodiscard]] FUSEJIT_DEVICE bool overflows() const { return trips_ > slots(); }
  [[nodiscard]] FUSEJIT_DEVICE Held<C>* slot_at(int number) const { return &held_slot<C>(args_, number); }

  // Lanes that share their packs stay together to the warp's last trip.
  [[nodiscard]] FUSEJIT_DEVICE int visits() const {
    if constexpr (C::kSharesLanes) return locate_.own_trips(lane_index());
    return trips_;
  }

  // The trip that is the last to go into the ring's first slot.
  [[nodiscard]] FUSEJIT_DEVICE int last_lap(int trips) const {
    int begin = kept();
#pragma unroll 1
    while (!C::kResident && trips - begin > turn()) begin += turn();
    return begin;
  }

  FUSEJIT_DEVICE static Locate from(Locate locate, int trip) {
    locate.advance(trip);
    return locate;
  }

  FUSEJIT_DEVICE void take_lap(Lap lap, int packs, const auto& load, const auto& visit) const {
    decltype(load(lap.walk(0))) of_line{};
    if constexpr (kLinesAreChannels) of_line = load(lap.walk(0));
    arch::wait_for_copies();
#pragma unroll 1
    for (; packs >= kAtOnce; packs -= kAtOnce) take<kAtOnce>(lap, of_line, load, visit);
    if constexpr (kAtOnce > 1) {
#pragma unroll 1
      for (; packs > 0; --packs) take<1>(lap, of_line, load, visit);
    }
  }

  template <int Packs, class Parameters>
  FUSEJIT_DEVICE void take(Lap& lap, [[maybe_unused]] Parameters& of_line, const auto& load, const auto& visit) const {
    Array<Place<C>, Packs> places;
    Array<Parameters, Packs> parameters;
#pragma unroll
    for (int k = 0; k < Packs; ++k) {
      places[k] = lap.walk(0);
      if constexpr (!C::kSharesLanes) places[k].count = C::kPack;
      lap.walk.advance(1);
      if constexpr (kLinesAreChannels) {
        parameters[k] = of_line;
        if (lap.walk(0).channel != places[k].channel) of_line = load(lap.walk(0));
      } else {
        parameters[k] = load(places[k]);
      }
    }
    Array<Held<C>, Packs> held;
#pragma unroll
    for (int k = 0; k < Packs; ++k) held[k] = lap.slot[k * arch::block_threads()];
#pragma unroll
    for (int k = 0; k < Packs; ++k) visit(places[k], parameters[k], held[k]);
    if (!C::kResident && lap.refills > 0) {
#pragma unroll
      for (int k = 0; k < Packs; ++k) {
        if (k < lap.refills) request_next(lap.refill, lap.slot + k * arch::block_threads());
      }
      lap.refills -= Packs;
    }
    lap.slot += Packs * arch::block_threads();
  }

  template <int Unrolled = 1>
  FUSEJIT_DEVICE void request(int first_trip, int first_slot, int packs) const {
    Locate walk = from(locate_, first_trip);
    Held<C>* slot = slot_at(first_slot);
#pragma unroll Unrolled
    for (int k = 0; k < packs; ++k, slot += arch::block_threads()) request_next(walk, slot);
  }

  // Each pack is a group of copies.
  FUSEJIT_DEVICE void request_next(Locate& walk, Held<C>* slot) const {
    constexpr int kBytes = sizeof(Held<C>);
    constexpr int kChunk = lesser(kBytes, 16);
#pragma unroll
    for (int at = 0; at < kBytes; at += kChunk) {
      arch::copy_to_shared<kChunk>(slot->halves[0].words + at / 4, Operand<C, Role::x>::address(args_, walk(0)) + at);
    }
    arch::end_copy_group();
    walk.advance(1);
  }

  const Arguments& args_;
  const Locate& locate_;
  int trips_;  // in which the thread has a pack
};

}  // namespace fusejit::kernels
