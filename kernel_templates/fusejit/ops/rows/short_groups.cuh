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

  FUSEJIT_DEVICE Place<C> operator()(int trip) const { return at(offset(trip)); }

  // The pack that starts so many elements into the span.
  [[nodiscard]] FUSEJIT_DEVICE Place<C> at(u32 offset) const {
    const u32 position = first_position_ + offset;
    const u32 sample = divide(position, args_->team.sample_length);
    return sample_place<C>(first_sample_ + sample,
                           position - sample * static_cast<u32>(args_->team.sample_length.value),
                           first_element() + offset, offset < elements() ? C::kPack : 0, false);
  }

  // Makes that trip the first.
  FUSEJIT_DEVICE void advance(int trip) { offset_ = offset(trip); }

  [[nodiscard]] FUSEJIT_DEVICE int own_trips() const {
    return static_cast<int>((elements() / C::kPack + C::kBlock - 1 - arch::thread_index()) / C::kBlock);
  }

  // Of the thread's pack, from the start of the span.
  [[nodiscard]] FUSEJIT_DEVICE u32 offset(int trip) const { return offset_ + trip * C::kBlock * C::kPack; }

  [[nodiscard]] FUSEJIT_DEVICE i64 first_group() const { return first_group_; }
  [[nodiscard]] FUSEJIT_DEVICE int groups() const { return groups_; }
  [[nodiscard]] FUSEJIT_DEVICE u32 group_length() const { return static_cast<u32>(args_->team.group_length.value); }
  [[nodiscard]] FUSEJIT_DEVICE u32 elements() const { return groups_ * group_length(); }

 private:
  [[nodiscard]] FUSEJIT_DEVICE i64 first_element() const { return first_group_ * args_->team.group_length.value; }

  const Arguments* args_;
  i64 first_group_;
  int groups_;
  i64 first_sample_;
  u32 first_position_;
  u32 offset_ = arch::thread_index() * C::kPack;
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
  const Held<C>* packs = held_packs<C>(args);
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

// Takes a span's packs through the norm's stage. Each case has its own copy of the stage, since only code without
// branches loads all of a pack's parameters at once. Aligned stores do not need the rest of the warp.
template <class C>
struct SpanResults {
  using Result = typename NormStage<C>::Result;

  const Arguments& args;
  const GroupSpan<C>& span;
  const Result* concluded;
  NormStage<C>& stage;

  FUSEJIT_DEVICE void store_all() const {
    const auto length = static_cast<u32>(args.team.line_length.value);
    if (length < C::kPack - 1) return store_across_many_lines();
    // A pack in two lines takes twice the instructions. Where those are rare they have a loop of their own, which goes
    // by the lines' ends. They must be: each leaves a sector half written meanwhile, which L2 may then have to read.
    const bool rare = length % C::kPack == 0 || length >= kLongLinePacks * C::kPack;
    if (rare) store_within_lines(length);
    if (length % C::kPack == 0) return;
    const u32 step = rare ? length : C::kPack;
#pragma unroll 1
    for (u32 at = arch::thread_index() * step; at - lane_index() * step < span.elements(); at += C::kBlock * step) {
      const u32 offset = at & -C::kPack;
      const bool in_two_groups = group_at(offset) != group_at(offset + C::kPack - 1);
      const bool any_in_two_groups = arch::ballot(in_two_groups) != 0;
      if (at >= span.elements() || (rare && at == offset)) continue;
      Place<C> place = span.at(offset);
      place.most_lines = 2;
      const Result first = result_at(offset);
      if (any_in_two_groups) {  // a group ends where a line does
        const Result last = result_at(offset + C::kPack - 1);
        store(place, offset, [&](int i) { return i < before_last_line(args, place) ? first : last; });
      } else {
        store(place, offset, [&](int /*i*/) { return first; });
      }
    }
  }

 private:
  static constexpr u32 kLongLinePacks = 16;

  [[nodiscard]] FUSEJIT_DEVICE u32 group_at(u32 offset) const { return divide(offset, args.team.group_length); }
  [[nodiscard]] FUSEJIT_DEVICE Result result_at(u32 offset) const { return concluded[group_at(offset)]; }

  FUSEJIT_DEVICE void store(Place<C> place, u32 offset, const auto& result_of) const {
    place.count = C::kPack;
    const LaterParameters<C> parameters(args, place);
    const Held<C> held = held_packs<C>(args)[offset / C::kPack];  // a copy, which is one access
#pragma unroll
    for (int i = 0; i < C::kPack; ++i) stage.results[i] = result_of(i);
    stage.apply(args, place, LaterStreams<C>(args, place), parameters, held);
  }

  FUSEJIT_DEVICE void store_within_lines(u32 length) const {
#pragma unroll 1
    for (u32 offset = span.offset(0); offset < span.elements(); offset += C::kBlock * C::kPack) {
      Place<C> place = span.at(offset);
      const u32 channel = divide(place.channel, args.team.line_length);
      if (place.channel + C::kPack > (channel + 1) * length) continue;
      place.channel = channel;
      place.most_lines = 1;
      store(place, offset, [&](int /*i*/) { return result_at(offset); });
    }
  }

  FUSEJIT_DEVICE void store_across_many_lines() const {
    const bool in_one_group = span.group_length() % C::kPack == 0;
#pragma unroll 1
    for (u32 offset = span.offset(0); offset < span.elements(); offset += C::kBlock * C::kPack) {
      if (in_one_group) {
        store(span.at(offset), offset, [&](int /*i*/) { return result_at(offset); });
      } else {
        store(span.at(offset), offset, [&](int i) { return result_at(offset + i); });
      }
    }
  }
};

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
  if constexpr (C::kHasRing) {
    arch::wait_for_copies();
  } else {
    first_pass<C, Part, 1>(args, span);  // only for h, since a pack may span groups
  }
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

  SpanResults<C>{args, span, concluded, stage}.store_all();
}

}  // namespace fusejit::kernels
