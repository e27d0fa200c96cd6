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
  FUSEJIT_DEVICE WideRowWalk(const Arguments& args, i64 unit, int member) : args_(args) {
    const i64 packs = args.row_parts.value * (C::kView == View::trailing ? 1 : args.rows);
    first_ = static_cast<u32>(member * args.team.slice) + arch::thread_index();
    end_ = static_cast<u32>(lesser(packs, (member + 1) * args.team.slice));
    if constexpr (C::kView == View::trailing) {
      row_ = trailing_row(args, unit);
    } else {
      const i64 sample = divide(unit, args.team.units_per_sample);
      channel_ = static_cast<u32>(unit - sample * args.team.units_per_sample.value) * C::kGroupWidth;
      row_ = sample_row(sample, 0);
    }
  }

  [[nodiscard]] FUSEJIT_DEVICE const Row& row() const { return row_; }

  FUSEJIT_DEVICE Place operator()(int step) const {
    const u32 pack = first_ + static_cast<u32>(step) * arch::block_threads();
    const u32 line = C::kView == View::trailing ? 0 : divide(pack, args_.row_parts);
    const u32 column = (pack - line * static_cast<u32>(args_.row_parts.value)) * C::kPack;
    const int length = C::kView == View::channels_last ? C::kGroupWidth : static_cast<int>(args_.columns);
    Place place{row_, column, 0};
    if (pack < end_) place.count = C::kAligned ? C::kPack : lesser(length - static_cast<int>(column), C::kPack);
    if constexpr (C::kView == View::channels_first) place.row.index[0] = channel_ + line;
    if constexpr (C::kView == View::channels_last) {
      place.row.index[0] = line;
      place.column = channel_ + column;
    }
    return place;
  }

 private:
  const Arguments& args_;
  Row row_;
  u32 channel_ = 0;
  u32 first_;
  u32 end_;
};

template <class C, class S>
FUSEJIT_DEVICE S across_team(const S& mine, Team& team) {
  constexpr int kLanes = next_power_of_two(C::kBlock / kWarp);
  const S total =
      across_block(mine, reinterpret_cast<S*>(arch::shared_memory()), arch::block_threads() / kWarp, kLanes);
  if (arch::thread_index() == 0) *team.outbox<S>() = total;
  team.exchange();
  return team.members() == 1 ? total : team.gather<S>(0, team.members() <= 8 ? 8 : kWarp);
}

template <class C>
FUSEJIT_DEVICE void wide_row(const Arguments& args) {
  Team team(args.team);
  const bool reports = team.member() == 0 && arch::thread_index() == 0;
  enter_stream_order(args);
  Writer<C> writer(args);

  for (i64 unit = team.index(); unit < args.team.units; unit += args.team.teams) {
    const WideRowWalk<C> walk(args, unit, team.member());
    Statistic<C> mine{};
    first_pass<C>(args, walk, [&](const Batch<C>& batch) {
      if constexpr (C::kNorm != Norm::none) mine = mine.merged(statistic_of<C>(mine, batch.held, batch.places));
    });
    Normalizer<C> normalizer{};
    if constexpr (C::kNorm != Norm::none) {
      normalizer = conclude<C>(args, across_team<C>(mine, team), args.columns, unit, reports);
    } else {
      arch::block_barrier();
    }

    const auto for_each_result = [&](auto use) {
      later_pass<C>(args, walk, [&](const Batch<C>& batch) {
        Array<Parameters<C>, C::kPacks> parameters;
#pragma unroll
        for (int k = 0; C::kEager && k < C::kPacks; ++k) parameters[k] = {args, batch.places[k]};
#pragma unroll
        for (int k = 0; k < C::kPacks; ++k) {
          if constexpr (!C::kEager) parameters[k] = {args, batch.places[k]};
          use(batch.places[k], transform<C>(args, batch.held[k], parameters[k], normalizer));
        }
      });
    };
    if constexpr (C::kQuant == Quant::per_token) {
      Peak<Real<C>> peak{};
      for_each_result(
          [&](const Place& place, const Outputs<C>& values) { peak = peak.merged(peak_of<C>(values, place)); });
      writer.scale_to(across_team<C>(peak, team), walk.row(), 0, reports);
    }
    for_each_result([&](const Place& place, const Outputs<C>& values) { writer.write(place, values); });
  }
  team.leave();
}

}  // namespace fusejit::kernels
