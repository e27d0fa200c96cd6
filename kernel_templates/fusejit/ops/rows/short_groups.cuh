// Channels-first groups that are too short to be worth a block each, or whose lines are not whole packs. A block
// takes a run of whole groups, which is one span of memory, and moves it in aligned packs. Between the passes, part
// of a warp sums each group in shared memory. A sample is whole packs.
#pragma once

#include <fusejit/ops/rows/passes.cuh>

namespace fusejit::kernels {

template <class C>
class GroupSpan {
 public:
  FUSEJIT_DEVICE explicit GroupSpan(const Arguments& args)
      : args_(&args),
        first_group_(arch::block_index() * args.team.slice_length),
        groups_(static_cast<int>(lesser(args.team.slice_length, args.team.units - first_group_))),
        first_sample_(divide(first_element(), args.team.sample_length)),
        first_position_(static_cast<u32>(first_element() - first_sample_ * args.team.sample_length.value)) {}

  FUSEJIT_DEVICE Place<C> operator()(int trip) const {
    const u32 position = first_position_ + offset(trip);
    const u32 sample = divide(position, args_->team.sample_length);
    return sample_place<C>(first_sample_ + sample,
                           position - sample * static_cast<u32>(args_->team.sample_length.value),
                           first_element() + offset(trip), offset(trip) < elements() ? C::kPack : 0, false);
  }

  // Of the thread's pack, from the start of the span.
  FUSEJIT_DEVICE static u32 offset(int trip) {
    return (trip * arch::block_threads() + arch::thread_index()) * C::kPack;
  }

  [[nodiscard]] FUSEJIT_DEVICE i64 first_group() const { return first_group_; }
  [[nodiscard]] FUSEJIT_DEVICE int groups() const { return groups_; }
  [[nodiscard]] FUSEJIT_DEVICE u32 group_length() const { return static_cast<u32>(args_->team.group_length.value); }

 private:
  [[nodiscard]] FUSEJIT_DEVICE i64 first_element() const { return first_group_ * args_->team.group_length.value; }
  [[nodiscard]] FUSEJIT_DEVICE u32 elements() const { return groups_ * group_length(); }

  const Arguments* args_;
  i64 first_group_;
  int groups_;
  i64 first_sample_;
  u32 first_position_;
};

template <class C>
FUSEJIT_DEVICE Real<C> held_value(const Arguments& args, u32 offset) {
  using T = typename C::Held;
  const char* from = arch::shared_memory() + args.team.held_offset + offset * sizeof(T);
  return element(load_elements<T, 1, Memory::shared>(from, 1), 0);
}

// Reduces the span's elements from `first` to `end` in a run of lanes: the whole packs among them pack by pack, and the
// few on either side one by one. There are no more lanes than elements.
template <class C, class Part>
FUSEJIT_DEVICE Part reduce_held(const Arguments& args, u32 first, u32 end, int lanes) {
  const u32 lane = lane_index() & (lanes - 1);
  const u32 packs_first = lesser((first + C::kPack - 1) & -C::kPack, end);
  const u32 packs_end = greater(end & -C::kPack, packs_first);
  Part mine = sequel(Part{}, held_value<C>(args, first + lane));
  const auto* packs = reinterpret_cast<const Held<C>*>(arch::shared_memory() + args.team.held_offset);
#pragma unroll 1
  for (u32 at = packs_first / C::kPack + lane; at < packs_end / C::kPack; at += lanes) {
    const Held<C> values = packs[at];
#pragma unroll
    for (int i = 0; i < C::kPack; ++i) include(mine, values[i], true);
    count_in(mine, C::kPack);
    // Many offsets from an outlier make a large sum, which rounds coarsely.
    if constexpr (NeedsFineMean<NormStage<C>>) mine = centered(mine);
  }
  const u32 in_packs = packs_end - packs_first;
#pragma unroll 1
  for (u32 at = first + lane; at < end - in_packs; at += lanes) {
    include(mine, held_value<C>(args, at < packs_first ? at : at + in_packs), true);
    count_in(mine, 1);
  }
  return across(mine, lanes);
}

// Takes the thread's pack through the norm's stage. Each case has its own copy of the stage, since only code without
// branches loads all of a pack's parameters at once.
template <class C, class Result>
FUSEJIT_DEVICE void finish_trip(const Arguments& args, const GroupSpan<C>& span, int trip, const Result* concluded,
                                NormStage<C>& stage) {
  const Place<C> place = span(trip);
  const auto group_of = [&](int i) { return divide(span.offset(trip) + i, args.team.group_length); };
  const bool none_straddles = arch::ballot(span.offset(trip) + C::kPack > (group_of(0) + 1) * span.group_length()) == 0;
  if (place.count == 0) return;  // aligned stores do not need the rest of the warp
  const auto apply = [&](auto result_of) {
    const LaterParameters<C> parameters(args, place);
    const Held<C> held = held_slot<C>(args, trip);  // a copy, which is one access
#pragma unroll
    for (int i = 0; i < C::kPack; ++i) stage.results[i] = result_of(i);
    stage.apply(args, place, LaterStreams<C>(args, place), parameters, held);
  };

  if (none_straddles && packs_lie_in_two_lines<C>(args)) {
    apply([&](int /*i*/) { return concluded[group_of(0)]; });
  } else if (packs_lie_in_two_lines<C>(args)) {  // a group ends where a line does
    const Result first = concluded[group_of(0)];
    const Result last = concluded[group_of(C::kPack - 1)];
    apply([&](int i) { return i < before_last_line(args, place) ? first : last; });
  } else if (none_straddles) {
    apply([&](int /*i*/) { return concluded[group_of(0)]; });
  } else {
    apply([&](int i) { return concluded[group_of(i)]; });
  }
}

template <class C>
FUSEJIT_DEVICE void short_groups(const Arguments& args) {
  static_assert(C::kAligned && C::kPacks == 1 && C::kRuns == C::kPack);
  using Part = typename NormStage<C>::Part;
  auto* concluded =
      reinterpret_cast<typename NormStage<C>::Result*>(arch::shared_memory() + args.team.normalizers_offset);
  const GroupSpan<C> span(args);
  enter_with_prefetch<C>(args, span);
  request_first_unit<C>(args, span);
  NormStage<C> stage;
  stage.start(args);
  first_pass<C, Part, 1>(args, span);  // only for h, since a pack may span groups
  arch::block_barrier();

  const int lanes = 1 << args.lanes_log2;
  const u32 length = span.group_length();
  for_each_group(span.groups(), args.lanes_log2, [&](int group, bool real) {
    const Part total = reduce_held<C, Part>(args, group * length, (group + 1) * length, lanes);
    if (real && (lane_index() & (lanes - 1)) == 0) {
      concluded[group] = NormStage<C>::conclude(args, total, length, span.first_group() + group, true);
    }
  });
  arch::block_barrier();

#pragma unroll 1
  for (int trip = 0; trip < args.team.trips; ++trip) finish_trip<C>(args, span, trip, concluded, stage);
}

}  // namespace fusejit::kernels
