// A row of logits, and integers that have their order.
#pragma once

#include <fusejit/config.cuh>
#include <fusejit/ops/sample/arguments.cuh>
#include <fusejit/orders.cuh>

namespace fusejit::kernels::sample {

// An order in which T's neighbouring values differ by 1. A value that T lacks gets the step of a neighbour.
template <class T>
FUSEJIT_DEVICE int step_of(float value) {
  if constexpr (Same<T, f16>) return static_cast<int>(flip_negative(arch::f16_pair(0, value))) >> 16;
  return order_of(value) >> (Same<T, bf16> ? 16 : 0);
}

template <class T>
FUSEJIT_DEVICE float value_of_step(int step) {
  if constexpr (Same<T, f32>) return value_of_order(step);
  return element(Pack<T, 2>{{flip_negative(static_cast<u32>(step) << 16)}}, 1);
}

// Packs lie at aligned addresses wherever the row starts, so the first and the last may reach past the row. They have
// -inf there.
template <class C>
class Logits {
 public:
  using T = TypeOf<C, Role::x>;
  static constexpr int kPack = kPackBytes / sizeof(T);
  using Values = Pack<T, kPack>;

  FUSEJIT_DEVICE Logits(u64 row, u32 width)
      : base_(row - row % kPackBytes),
        skipped_(static_cast<int>(row % kPackBytes / sizeof(T))),
        width_(static_cast<int>(width)) {}

  [[nodiscard]] FUSEJIT_DEVICE int packs() const { return (skipped_ + width_ + kPack - 1) / kPack; }
  [[nodiscard]] FUSEJIT_DEVICE int token(int pack, int i) const { return pack * kPack + i - skipped_; }

  [[nodiscard]] FUSEJIT_DEVICE Values load(int pack) const {
    return is_whole(pack) ? load_whole(pack) : load_edge(pack);
  }

  // Calls `visit(values, pack)` for the packs first, first + step and so on before `end`, with Batch loads in flight.
  template <int Batch>
  FUSEJIT_DEVICE void walk(int first, int step, int end, const auto& visit) const {
    const int last = packs() - 1;
#pragma unroll 1
    for (; first < end; first += Batch * step) {
      Values batch[Batch]{};
      bool has_edge = false;
#pragma unroll
      for (int i = 0; i < Batch; ++i) {
        const int pack = first + i * step;
        if (pack < end && is_whole(pack)) batch[i] = load_whole(pack);
        has_edge |= pack < end && !is_whole(pack);
      }
#pragma unroll 1
      for (int side = 0; has_edge && side < 2; ++side) {
        const Values edge = load_edge(side * last);
#pragma unroll
        for (int i = 0; i < Batch * Values::kWords; ++i) {
          u32& word = batch[i / Values::kWords].words[i % Values::kWords];
          word = arch::select(first + i / Values::kWords * step == side * last, edge.words[i % Values::kWords], word);
        }
      }
#pragma unroll
      for (int i = 0; i < Batch; ++i) {
        if (first + i * step < end) visit(batch[i], first + i * step);
      }
    }
  }

  FUSEJIT_DEVICE static float largest(const Values& values) {
    float peak = element(values, 0);
#pragma unroll
    for (int i = 1; i < kPack; ++i) peak = arch::larger_or_nan(peak, element(values, i));
    return peak;
  }

 private:
  [[nodiscard]] FUSEJIT_DEVICE bool is_whole(int pack) const {
    const int first_whole = skipped_ == 0 ? 0 : 1;
    return pack >= first_whole && pack < (skipped_ + width_) / kPack;
  }

  [[nodiscard]] FUSEJIT_DEVICE const char* address(int pack) const {
    return reinterpret_cast<const char*>(base_ + u64{kPackBytes} * pack);  // NOLINT(performance-no-int-to-ptr)
  }

  [[nodiscard]] FUSEJIT_DEVICE Values load_whole(int pack) const { return load_aligned<T, kPack>(address(pack)); }

  [[nodiscard]] FUSEJIT_DEVICE Values load_edge(int pack) const {
    constexpr int kSize = sizeof(T);
    Values values{};
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      u32 bits = Same<T, f32> ? 0xff800000U : (Same<T, bf16> ? 0xff80U : 0xfc00U);
      if (static_cast<u32>(token(pack, i)) < static_cast<u32>(width_)) {
        arch::load<kSize>(&bits, address(pack) + i * kSize);
      }
      values.words[i * kSize / 4] |= bits << (i * kSize % 4 * 8);
    }
    return values;
  }

  u64 base_;
  int skipped_;  // the first pack's elements that come before the row
  int width_;
};

}  // namespace fusejit::kernels::sample
