// A team of blocks reduces one unit whose length comes at launch: a row too wide for one block's
// registers, a channels-first group (one line a channel), or a wide channels-last group (one line a
// pixel). Packs never straddle two lines.
#pragma once

#include <fusejit/access/ahead.cuh>
#include <fusejit/access/indices.cuh>
#include <fusejit/ops/rows/passes.cuh>
#include <fusejit/ops/rows/team.cuh>

namespace fusejit::kernels {

// Maps a thread's trips to places in one unit. The unit's packs are numbered line after line, and each member of the
// team takes a run of them.
template <class C>
class WideRowWalk {
 public:
  FUSEJIT_DEVICE WideRowWalk(const Arguments& args, i64 unit, int member) : args_(&args) {
    const i64 packs = args.line_chunks.value * (C::kView == View::trailing ? 1 : args.rows);
    first_ = static_cast<u32>(member * args.team.slice_length) + arch::thread_index();
    end_ = static_cast<u32>(lesser(packs, (member + 1) * args.team.slice_length));
    if constexpr (C::kView == View::trailing) {
      row_ = trailing_row<C>(args, unit);
      if constexpr (LooksUp<C>) {
        if (!look_up(args, row_)) end_ = 0;
      }
    } else {
      row_.number = divide(unit, args.team.units_per_sample);
      channel_ = static_cast<u32>(unit - row_.number * args.team.units_per_sample.value) * C::kGroupWidth;
      start_ = C::kView == View::channels_first ? unit * C::kGroupWidth * args.columns
                                                : row_.number * args.rows * args.columns + channel_;
      if constexpr (kGapless) start_ += static_cast<i64>(first_) * C::kPack;
    }
  }

  [[nodiscard]] FUSEJIT_DEVICE const Row<C>& row() const { return row_; }
  [[nodiscard]] FUSEJIT_DEVICE bool has_packs() const { return end_ > 0; }

  // Makes that trip the first.
  FUSEJIT_DEVICE void advance(int trip) {
    const u32 packs = static_cast<u32>(trip) * arch::block_threads();
    first_ += packs;
    if constexpr (kGapless) start_ += static_cast<i64>(packs) * C::kPack;
  }

  // Or those of the thread so many lanes below.
  [[nodiscard]] FUSEJIT_DEVICE int own_trips(int below = 0) const {
    const u32 first = first_ - below;
    return static_cast<int>(divide(greater(end_, first) - first + arch::block_threads() - 1, args_->team.trip_length));
  }

  FUSEJIT_DEVICE Place<C> operator()(int trip) const {
    const u32 pack = first_ + static_cast<u32>(trip) * arch::block_threads();
    const u32 line = kOneLine ? 0 : divide(pack, args_->line_chunks);
    const u32 column = (pack - line * static_cast<u32>(args_->line_chunks.value)) * C::kPack;
    const auto pitch = static_cast<u32>(args_->columns);
    if constexpr (C::kView == View::channels_first && !C::kAligned) return in_ragged_line(line, column, pack < end_);
    const u32 length = C::kView == View::channels_last ? C::kGroupWidth : pitch;
    const int count =
        pack >= end_ ? 0 : (C::kAligned ? C::kPack : static_cast<int>(lesser<u32>(length - column, C::kPack)));
    const bool follows = lane_index() > 0 && column > 0;
    if constexpr (C::kReordered) return {row_, C::Rope::reordered(column), count, false};
    if constexpr (C::kView == View::trailing) return {row_, column, count, follows};

    const i64 element = start_ + (kGapless ? i64{pack - first_} * C::kPack : i64{line} * pitch + column);
    return sample_place<C>(row_.number, channel_ + (C::kView == View::channels_first ? line : column), element, count,
                           follows);
  }

 private:
  // Whole packs leave no gap from one channel to the next.
  static constexpr bool kGapless = C::kView == View::channels_first && C::kAligned;
  static constexpr bool kOneLine =
      C::kView == View::trailing || (C::kView == View::channels_first && C::kGroupWidth == 1);

  // Cuts a line where the tensor's own packs are. With packs of 8, a line of 21 that starts at element 5 gets packs of
  // 3, 8, 8 and 2, and the two whole ones are aligned. Every line has the same number of packs, and none may be
  // empty, since those that exist must come first. So a line that needs one fewer moves its last element into the spare
  // pack. `nominal` is the pack's number in its line, times kPack.
  [[nodiscard]] FUSEJIT_DEVICE Place<C> in_ragged_line(u32 line, u32 nominal, bool exists) const {
    const auto length = static_cast<int>(args_->columns);
    const i64 line_start = start_ + i64{line} * length;
    const int from = static_cast<int>(nominal) - static_cast<int>(line_start & (C::kPack - 1));
    const bool last = nominal + C::kPack == static_cast<u32>(args_->line_chunks.value) * C::kPack;
    const int column = greater(lesser(from, length - 1), 0);
    const int end = last ? length : lesser(from + C::kPack, length - 1);
    return sample_place<C>(row_.number, channel_ + line, line_start + column, exists ? end - column : 0,
                           lane_index() > 0 && from >= C::kPack && !last);
  }

  const Arguments* args_;
  Row<C> row_{};
  i64 start_ = 0;    // a group's first element in the tensor or, where it is gapless, the thread's
  u32 channel_ = 0;  // the group's first
  u32 first_;        // the thread's first pack, counted from the unit's
  u32 end_;          // the pack at which the block's slice ends
};

template <class C, class Part>
FUSEJIT_DEVICE void post_block_total(const Arguments& args, const Part& mine, Team<C>& team) {
  static_assert(sizeof(Part) <= sizeof(LargestPart<Real<C>>));
  constexpr int kLanes = next_power_of_two(C::kBlock / kWarp);
  auto* slots = reinterpret_cast<Part*>(arch::shared_memory() + args.team.parts_offset);
  leave_in_slot(NeedsFineMean<typename C::Steps::Later::First> ? finely_across(mine, kWarp) : across(mine, kWarp),
                slots + static_cast<u32>(arch::thread_index()) / kWarp);
  if (arch::thread_index() < kWarp) team.post(0, across_slots(slots, arch::block_threads() / kWarp, kLanes), kWarp);
}

template <class Part, class C>
FUSEJIT_DEVICE Part team_total(const Arguments& args, Team<C>& team) {
  team.template exchange<Part>(1);
  return team.template gather<Part>(0, lesser(1 << args.team.members.shift, kWarp));
}

// Of a stage: see round_sum.cuh.
template <class S>
concept StoresOnRequest = requires(S stage) { stage.stores; };

// The passes over a unit that follow the first. Each starts from h again, and goes one stage further.
template <class C>
struct LaterPasses {
  using Steps = typename C::Steps::Later;
  using Walk = WideRowWalk<C>;

  const Arguments& args;
  Team<C>& team;
  Steps& steps;

  // `rest` is the stages that no pass has reached, of which the first has had its reduction. `next` walks the
  // team's next unit, if there are `more`.
  template <class Rest>
  FUSEJIT_DEVICE void run(Rest& rest, const Walk& walk, const Walk& next, bool reports, bool more) const {
    constexpr int kStages = Steps::stages() - Rest::stages() + 1;
    if constexpr (StoresOnRequest<typename Steps::First>) steps.first.stores = Rest::stages() == 1;
    constexpr Roles kTensors = Steps::tensors(kStages);
    const auto load = [&](const Place<C>& place) { return Parameters<C, kTensors>(args, place); };
    const auto apply = [&](const Place<C>& place, const Parameters<C, kTensors>& parameters, const Held<C>& h) {
      return steps.template apply<kStages>(args, place, Streams<C, kTensors>(args, place), parameters, h);
    };
    if constexpr (Rest::stages() == 1) {
      last_pass<C>(args, walk, next, more, load, apply);
    } else {
      static_assert(
          (Rest::First::tensors() & C::kTensors & kOutputRoles & kMatrixRoles & ~role_set(Role::residual_out)) == 0,
          "it would store twice");
      using Part = typename Rest::Later::First::Part;
      Array<Part, 1> mine{};
      middle_pass<C>(args, walk, load, [&](const Place<C>& place, const auto& parameters, const Held<C>& h) {
        const Outputs<C> values = apply(place, parameters, h);
        Array<Part, 1> later = sequels(mine, values, place);
        include_pack(later, values, place);
        mine[0] = continued(mine[0], later[0]);
      });
      post_block_total<C>(args, mine[0], team);
      rest.later.first.finish(args, team_total<Part>(args, team), args.columns, walk.row().number, reports);
      run(rest.later, walk, next, reports, more);
    }
  }
};

template <class C>
FUSEJIT_DEVICE void wide_row(const Arguments& args) {
  static_assert(C::Steps::reductions() <= kMostExchanges);
  using Second = typename C::Steps::Later::First;
  Team<C> team(args.team);
  const bool leads = team.member() == 0 && arch::thread_index() == 0;
  // A walk is made where it is needed, since keeping one would spill registers.
  const auto walk_of = [&](i64 unit) { return WideRowWalk<C>(args, unit, team.member()); };
  if constexpr (LooksUp<C>) enter_stream_order(args);  // making a walk reads its row's indices
  const WideRowWalk<C> first = walk_of(team.index());
  prefetch_ahead<C>(args);
  enter_with_prefetch<C>(args, first);
  team.start();
  request_first_unit<C>(args, first);
  typename C::Steps::Later steps;
  steps.start(args);

  for (i64 unit = team.index(); unit < args.team.units; unit += args.team.teams) {
    const WideRowWalk<C> walk = walk_of(unit);
    // The team still meets for a row that `row_counts` leaves out, but has no packs there.
    const bool reports = Has<C, Role::row_counts> ? leads && walk.has_packs() : leads;
    const bool more = unit + args.team.teams < args.team.units;
    if constexpr (Reduces<Second>) {
      using Part = typename Second::Part;
      if (args.team.phase != Phase::apply) post_block_total<C>(args, first_pass<C, Part, 1>(args, walk)[0], team);
      if (args.team.phase == Phase::reduce) return;
      steps.first.finish(args, team_total<Part>(args, team), args.columns, unit, reports);
    } else {
      first_pass<C, Squares<Real<C>>, 1>(args, walk);  // only for h: the compiler drops the sums
      arch::block_barrier();
    }
    const WideRowWalk<C> next = more ? walk_of(unit + args.team.teams) : walk;
    LaterPasses<C>{args, team, steps}.run(steps, walk, next, reports, more);
    if (!more) return;
  }
}

}  // namespace fusejit::kernels
