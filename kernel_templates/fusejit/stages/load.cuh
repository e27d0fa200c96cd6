// The loads of a thread's pack in each input.
#pragma once

#include <fusejit/stages/operand.cuh>

namespace fusejit::kernels {

// The values of a pack, or of a gated op's two. They are widened where they are read, because a loop and an array
// for each tensor would slow the compile. With N = 1, one element stands for all.
template <class C, class T, int N = C::kPack>
struct Values {
  Pack<T, N> halves[kHalves<C>];

  FUSEJIT_DEVICE Real<C> operator[](int i) const {
    if constexpr (C::kGated) return element(halves[i / C::kPack], i % N);
    return element(halves[0], N == 1 ? 0 : i);
  }
};

// A load in flight: construction issues it, and only use waits for it.
template <class C, Role R>
class PackLoad {
  using O = Operand<C, R>;
  using T = typename O::T;
  static constexpr int kCount = OneValue<C, R> ? 1 : C::kPack;
  using Raw = Choose<ShiftsLoads<C, R>, ShiftedPack<T, kCount>, Pack<T, kCount>>;

 public:
  PackLoad() = default;

  FUSEJIT_DEVICE PackLoad(const Arguments& args, const Place<C>& place) : raw_{} {
    if (place.count == 0) return;
    raw_[0] = start(args, O::address(args, place), place.count);
    if constexpr (C::kGated) raw_[1] = start(args, O::address(args, place, 1), place.count);
  }

  [[nodiscard]] FUSEJIT_DEVICE Values<C, T, kCount> values() const {
    if constexpr (C::kGated) {
      return {{raw_[0], raw_[1]}};
    } else {
      return {{raw_[0]}};
    }
  }

 private:
  FUSEJIT_DEVICE static Raw start(const Arguments& args, const char* from, int count) {
    if constexpr (C::kStaged) {
      return load_elements<T, kCount, Staged<C, R> ? Memory::shared : Memory::global>(
          from, count, C::kThreads * O::column_stride(args));
    } else if constexpr (Direct<C, R>) {
      return load_aligned<T, kCount>(from);
    } else if constexpr (ShiftsLoads<C, R>) {
      return load_shifted<T, kCount>(from, count);
    } else {
      return load_if_aligned<T, kCount>(from, C::kWhole ? kCount : count);
    }
  }

  Raw raw_[kHalves<C>];
};

// With short or folded lines, a pack's elements may be in several channels.
template <class C, Role R>
class ChannelsLoad {
  using T = typename Operand<C, R>::T;

 public:
  ChannelsLoad() = default;

  FUSEJIT_DEVICE ChannelsLoad(const Arguments& args, const Place<C>& place) : values_{} {
    if (place.count == 0) return;
    const auto channel_of = [&](int i) { return divide(place.channel + i, args.team.line_length); };
    const auto value_of = [&](u32 channel) {
      Place<C> single = place;
      single.channel = channel;
      return element(load_aligned<T, 1>(Operand<C, R>::address(args, single)), 0);
    };
    if (C::kMayFold && args.team.folded_lines == 1) {
      const Real<C> value = value_of(place.channel);
#pragma unroll
      for (int i = 0; i < C::kPack; ++i) values_[i] = value;
      return;
    }

    const u32 last = channel_of(C::kPack - 1);
    if (last - channel_of(0) <= 1) {
      const auto before_last = static_cast<int>(last * static_cast<u32>(args.team.line_length.value) - place.channel);
      const Real<C> first_value = value_of(channel_of(0));
      const Real<C> last_value = value_of(last);
#pragma unroll
      for (int i = 0; i < C::kPack; ++i) values_[i] = i < before_last ? first_value : last_value;
    } else if (!C::kMayFold && args.team.line_length.value == 1) {
      const auto pack = load_if_aligned<T, C::kPack>(Operand<C, R>::address(args, place), C::kPack);
#pragma unroll
      for (int i = 0; i < C::kPack; ++i) values_[i] = element(pack, i);
    } else {
#pragma unroll
      for (int i = 0; i < C::kPack; ++i) values_[i] = value_of(channel_of(i));
    }
  }

  [[nodiscard]] FUSEJIT_DEVICE const Outputs<C>& values() const { return values_; }

 private:
  Outputs<C> values_;
};

// An absent tensor leaves the compiler nothing to remove, which shortens the compile.
template <class C>
struct NoLoad {
  NoLoad() = default;
  FUSEJIT_DEVICE NoLoad(const Arguments& /*args*/, const Place<C>& /*place*/) {}
  [[nodiscard]] FUSEJIT_DEVICE static const Real<C>* values() { return nullptr; }
};

template <class C, Role R>
using Load = Choose<Has<C, R>, Choose<SpansChannels<C, R>, ChannelsLoad<C, R>, PackLoad<C, R>>, NoLoad<C>>;

// Asks L2 for a pack of each of these tensors that the op has.
template <class C, Role R, Role... More>
FUSEJIT_DEVICE void prefetch_packs(const Arguments& args, const Place<C>& place) {
  if constexpr (Has<C, R> && !(R == Role::residual && C::kResidualPerChannel)) {
    if (place.count > 0) {
      arch::prefetch_to_l2(Operand<C, R>::address(args, place));
      if constexpr (C::kGated) arch::prefetch_to_l2(Operand<C, R>::address(args, place, 1));
    }
  }
  if constexpr (sizeof...(More) > 0) prefetch_packs<C, More...>(args, place);
}

}  // namespace fusejit::kernels
