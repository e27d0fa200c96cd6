// From the warps' results to y: through the block, and then through the team, each in a fixed order. An *item* is one
// row's kPartValues adjacent columns.
#pragma once

#include <fusejit/ops/attention/softmax.cuh>

namespace fusejit::kernels::attention {

template <class C>
class Join {
 public:
  FUSEJIT_DEVICE Join(const AttentionArguments& args, const Unit<C>& unit)
      : args_(args), unit_(unit), members_(static_cast<int>(args.members.value)), items_(unit.rows * kRowItems) {}

  // After every warp has left its result.
  FUSEJIT_DEVICE void from_warps() const {
    for (int item = arch::thread_index(); item < items_; item += arch::block_threads()) {
      const AttentionPart part = joined<1>(block_warps(), [&](int warp) {
        const auto& result = object_at<WarpResult<C>>(buffers_of<C>(args_, warp));
        const int row = item / kRowItems;
        const auto* values = reinterpret_cast<const Values*>(&result.values[row][item % kRowItems * kPartValues]);
        return AttentionPart{result.peaks[row], result.totals[row], values->all};
      });
      if (args_.link == Link::none) {
        finish(item, part);
      } else if (args_.link == Link::cluster) {
        send(item, part);
      } else {
        store_words<sizeof part, alignof(AttentionPart)>(in_scratch(item, unit_.member), words_of(part).items);
      }
    }
    if (args_.link == Link::cluster) from_cluster();
  }

  // All that the second of two launches does. A warp takes an item, and its lanes the members.
  FUSEJIT_DEVICE void from_scratch() const {
    for (int item = warp_index() * members_ + unit_.member; item < items_; item += block_warps() * members_) {
      const AttentionPart part = joined<kWarp>(members_, [&](int member) {
        Words words;
        load_words<sizeof words, alignof(AttentionPart)>(words.items, in_scratch(item, member));
        return arch::same_bits<AttentionPart>(words);
      });
      if (lane_index() == 0) finish(item, part);
    }
  }

 private:
  using T = Element<C>;
  using Words = Array<u32, sizeof(AttentionPart) / 4>;
  struct alignas(16) Values {
    Array<float, kPartValues> all;
  };

  static constexpr int kRowItems = (C::kWidth + kPartValues - 1) / kPartValues;

  FUSEJIT_DEVICE static Words words_of(const AttentionPart& part) { return arch::same_bits<Words>(part); }

  // Of `part_at(0)` to `part_at(count - 1)`, by one lane or by the whole warp.
  template <int Lanes>
  FUSEJIT_DEVICE static AttentionPart joined(int count, const auto& part_at) {
    [[maybe_unused]] constexpr int kInFlight = Lanes == 1 ? 4 : 1;
    AttentionPart all{minus_infinity(), 0, {}};
#pragma unroll kInFlight
    for (int i = lane_index() % Lanes; i < count; i += Lanes) all.peak = fmax(all.peak, part_at(i).peak);
    all.peak = butterfly(all.peak, Lanes, [](float peak, int mask) { return fmax(peak, from_partner(peak, mask)); });
#pragma unroll kInFlight
    for (int i = lane_index() % Lanes; i < count; i += Lanes) {
      const AttentionPart part = part_at(i);
      const float weight = weight_of(part.peak, all.peak);
      all.total = fma(weight, part.total, all.total);
#pragma unroll
      for (int j = 0; j < kPartValues; ++j) all.values[j] = fma(weight, part.values[j], all.values[j]);
    }
    all.total = sum_of_lanes(all.total, Lanes);
#pragma unroll
    for (int j = 0; j < kPartValues; ++j) all.values[j] = sum_of_lanes(all.values[j], Lanes);
    return all;
  }

  [[nodiscard]] FUSEJIT_DEVICE char* in_scratch(int item, int member) const {
    return args_.scratch + ((unit_.number * args_.unit_rows * kRowItems + item) * members_ + member) * sizeof(Words);
  }

  // The members of a cluster take the items in turn, and each gets all parts of its own.
  [[nodiscard]] FUSEJIT_DEVICE AttentionPart* mailbox(int turn) const {
    return reinterpret_cast<AttentionPart*>(arch::shared_memory() + args_.mailbox_offset) + turn * members_;
  }
  FUSEJIT_DEVICE static u64* signal() { return reinterpret_cast<u64*>(arch::shared_memory()); }

  FUSEJIT_DEVICE void send(int item, const AttentionPart& part) const {
    const int owner = split_off(item, args_.members);
    u32* const to = reinterpret_cast<u32*>(mailbox(item) + unit_.member);
    const Words words = words_of(part);
#pragma unroll
    for (int i = 0; i < int{sizeof words} / 4; ++i) arch::cluster_send(to + i, words[i], signal(), owner);
  }

  FUSEJIT_DEVICE void from_cluster() const {
    const int turns = static_cast<int>(divide(static_cast<u32>(items_ - unit_.member + members_ - 1), args_.members));
    arch::cluster_receive(signal(), turns * members_ * int{sizeof(AttentionPart)});
    for (int turn = arch::thread_index(); turn < turns; turn += arch::block_threads()) {
      finish(turn * members_ + unit_.member, joined<1>(members_, [&](int member) { return mailbox(turn)[member]; }));
    }
  }

  FUSEJIT_DEVICE void finish(int item, AttentionPart part) const {
    const QueryRow row = unit_.row_at(args_, item / kRowItems);
    float factor = C::kHasValueScale ? float_at(load_one<f32>(args_.v_scale, 0)) : 1;
    if constexpr (C::kHasSinks) {
      const float sink = float_at(load_one<typename C::Sink>(args_.sinks, row.head));
      const float peak = fmax(part.peak, sink);
      const float shrinking = weight_of(part.peak, peak);
      factor *= shrinking;
      part.total = fma(part.total, shrinking, weight_of(sink, peak));
      part.peak = peak;
    }
    factor = part.total == 0 ? 0 : factor * arch::reciprocal(part.total);
#pragma unroll
    for (int i = 0; i < kPartValues; ++i) part.values[i] *= factor;
    const int first = item % kRowItems * kPartValues;
    store_elements(unit_.start_of(args_.y, row) + first * sizeof(T), narrow<T, kPartValues>(part.values.items),
                   [&](int i) { return C::kWidth % kPartValues == 0 || first + i < C::kWidth; });
    if (C::kHasLse && first == 0) {
      const i64 heads = args_.kv_heads.value * args_.group_heads.value;
      const float lse = part.peak + log(part.total);
      store_aligned(args_.lse + ((i64{unit_.sequence} * args_.queries + row.query) * heads + row.head) * 4,
                    narrow<f32, 1>(&lse));
    }
  }

  const AttentionArguments& args_;
  const Unit<C>& unit_;
  int members_;
  int items_;
};

}  // namespace fusejit::kernels::attention
