// A team of blocks reduces one unit whose length comes at launch: a row too wide for one block's
// registers, a channels-first group (one line a channel), or a wide channels-last group (one line a
// pixel). Packs never straddle two lines.
#pragma once

#include <fusejit/schedules/passes.cuh>
#include <fusejit/schedules/team.cuh>
#include <fusejit/stages/write.cuh>

namespace fusejit::kernels {

// Maps a thread's steps to places in one unit.
template <class C>
class WideRowWalk {
 public:
  FUSEJIT_DEVICE WideRowWalk(const Arguments& args, i64 unit, int member) : args_(&args) {
    const i64 packs = args.row_parts.value * (C::kView == View::trailing ? 1 : args.rows);
    first_ = static_cast<u32>(member * args.team.slice) + arch::thread_index();
    end_ = static_cast<u32>(lesser(packs, (member + 1) * args.team.slice));
    if constexpr (C::kView == View::trailing) {
      row_ = trailing_row<C>(args, unit);
    } else {
      row_.number = divide(unit, args.team.units_per_sample);
      channel_ = static_cast<u32>(unit - row_.number * args.team.units_per_sample.value) * C::kGroupWidth;
      start_ = C::kView == View::channels_first ? unit * C::kGroupWidth * args.columns
                                                : row_.number * args.rows * args.columns + channel_;
    }
  }

  [[nodiscard]] FUSEJIT_DEVICE const Row<C>& row() const { return row_; }

  FUSEJIT_DEVICE Place<C> operator()(int step) const {
    const u32 pack = first_ + static_cast<u32>(step) * arch::block_threads();
    const u32 line = C::kView == View::trailing ? 0 : divide(pack, args_->row_parts);
    const u32 column = (pack - line * static_cast<u32>(args_->row_parts.value)) * C::kPack;
    const auto pitch = static_cast<u32>(args_->columns);
    if constexpr (C::kView == View::channels_first && !C::kAligned) return in_ragged_line(line, column, pack < end_);
    const u32 length = C::kView == View::channels_last ? C::kGroupWidth : pitch;
    const int count =
        pack >= end_ ? 0 : (C::kAligned ? C::kPack : static_cast<int>(lesser<u32>(length - column, C::kPack)));
    const bool follows = lane_index() > 0 && column > 0;
    if constexpr (C::kView == View::trailing) return {row_, column, count, follows};

    // Whole packs leave no gap from one channel to the next.
    const i64 element = start_ + (C::kView == View::channels_first ? i64{pack} * C::kPack : i64{line} * pitch + column);
    return sample_place<C>(row_.number, channel_ + (C::kView == View::channels_first ? line : column), element, count,
                           follows);
  }

 private:
  // A line that starts within a pack of the tensor ends its first pack there, so that the others are aligned if the
  // tensor is. No pack is empty, since those that exist must come first: the last keeps at least one element.
  [[nodiscard]] FUSEJIT_DEVICE Place<C> in_ragged_line(u32 line, u32 nominal, bool exists) const {
    const auto length = static_cast<int>(args_->columns);
    const i64 line_start = start_ + i64{line} * length;
    const int from = static_cast<int>(nominal) - static_cast<int>(line_start & (C::kPack - 1));
    const bool last = nominal + C::kPack == static_cast<u32>(args_->row_parts.value) * C::kPack;
    const int column = greater(lesser(from, length - 1), 0);
    const int end = last ? length : lesser(from + C::kPack, length - 1);
    return sample_place<C>(row_.number, channel_ + line, line_start + column, exists ? end - column : 0,
                           lane_index() > 0 && from >= C::kPack && !last);
  }

  const Arguments* args_;
  Row<C> row_{};
  i64 start_ = 0;
  u32 channel_ = 0;
  u32 first_;
  u32 end_;
};

template <class C, class S>
FUSEJIT_DEVICE void post_block_total(const Arguments& args, const S& mine, Team<C>& team) {
  constexpr int kLanes = next_power_of_two(C::kBlock / kWarp);
  auto* slots = reinterpret_cast<S*>(arch::shared_memory() + args.team.parts_offset);
  const S total = across_block(mine, slots, arch::block_threads() / kWarp, kLanes);
  if (arch::thread_index() < kWarp) team.post(0, total, kWarp);
}

template <class S, class C>
FUSEJIT_DEVICE S team_total(const Arguments& args, Team<C>& team) {
  team.template exchange<S>(1);
  return team.template gather<S>(0, lesser(1 << args.team.members.shift, kWarp));
}

template <class C>
FUSEJIT_DEVICE void wide_row(const Arguments& args) {
  Team<C> team(args.team);
  const bool reports = team.member() == 0 && arch::thread_index() == 0;
  // A walk is made where it is needed, since keeping one would spill registers.
  const auto walk_of = [&](i64 unit) { return WideRowWalk<C>(args, unit, team.member()); };
  begin_passes<C>(args, walk_of(team.index()), team);
  Writer<C> writer(args);

  for (i64 unit = team.index(); unit < args.team.units; unit += args.team.teams) {
    const WideRowWalk<C> walk = walk_of(unit);
    const bool more = unit + args.team.teams < args.team.units;
    Normalizer<C> normalizer{};
    if constexpr (C::kNorm == Norm::none) {
      first_pass<C, 1>(args, walk);
      arch::block_barrier();
    } else {
      if (args.team.phase != Phase::apply) post_block_total<C>(args, first_pass<C, 1>(args, walk)[0], team);
      if (args.team.phase == Phase::reduce) return;
      normalizer = conclude<C>(args, team_total<Statistic<C>>(args, team), args.columns, unit, reports);
    }

    const WideRowWalk<C> next = walk_of(unit + args.team.teams);
    const auto for_each_result = [&](bool refill, auto use) {
      later_pass<C>(args, walk, next, refill, [&](const Batch<C>& batch) {
        Array<Parameters<C>, C::kPacks> parameters;
#pragma unroll
        for (int k = 0; C::kEager && k < C::kPacks; ++k) parameters[k] = {args, batch.places[k]};
#pragma unroll
        for (int k = 0; k < C::kPacks; ++k) {
          if (k >= batch.steps) break;
          if constexpr (!C::kEager) parameters[k] = {args, batch.places[k]};
          use(batch.places[k], transform<C>(args, batch.held[k], parameters[k], normalizer));
        }
      });
    };
    if constexpr (C::kQuant == Quant::per_token) {
      using P = Peak<Real<C>>;
      P peak{};
      for_each_result(false, [&](const Place<C>& place, const Outputs<C>& values) {
        peak = peak.merged(peak_of<C>(values, place));
      });
      post_block_total<C>(args, peak, team);
      writer.scale_to(team_total<P>(args, team), walk.row(), 0, reports);
    }
    for_each_result(more, [&](const Place<C>& place, const Outputs<C>& values) { writer.write(place, values); });
    if (!more) return;
  }
}

}  // namespace fusejit::kernels
