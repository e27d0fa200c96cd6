// Where and how a thread reaches its pack in each tensor, and the stores there. load.cuh has the loads.
#pragma once

#include <fusejit/access/place.cuh>
#include <fusejit/access/shifted_run.cuh>

namespace fusejit::kernels {

// The same values serve many rows or pixels, so they mostly come from a cache.
template <class C, Role R>
concept Reused = Among<R, kChannelRoles | kBroadcastRoles | kShrunk<C>>;

// Channels first, all of a pack is in one channel, so one reused value serves it. So does a row's.
template <class C, Role R>
concept OneValue = (Reused<C, R> && C::kView == View::channels_first) || Among<R, C::kPerRow>;

// But where lines are short or folded, a pack runs on into the next line, and its channels go one by one.
template <class C, Role R>
concept SpansChannels = Reused<C, R> && (C::kView == View::short_lines || C::kMayFold);

template <class C, Role R>
concept Staged = C::kStaged && !Reused<C, R>;

// One access moves the pack, with no test of its address.
template <class C, Role R>
concept Direct = C::kAligned || OneValue<C, R>;

// The tensor's gates and values alternate. An aligned kernel takes two adjacent packs of them as they lie. Any other
// takes every second element, and so gets a pack of gates and a pack of values.
template <class C, Role R>
concept Alternates = C::kAlternating && !Among<R, kAsYRoles>;

// Parameters start at a tensor's start, and WideRowWalk cuts a channels-first group's packs to be aligned.
template <class C, Role R>
concept SeldomMisaligned = Among<R, kChannelRoles> || (C::kView == View::channels_first && !C::kStridedAxis);

// Shifting moves a misaligned pack in wide accesses: see shifted.cuh.
template <class C, Role R>
concept ShiftsStores = !Direct<C, R> && !C::kWhole && !C::kStaged && !Alternates<C, R>;

template <class C, Role R>
concept ShiftsLoads = ShiftsStores<C, R> && !SeldomMisaligned<C, R>;

template <class C, Role R>
struct Operand {
  using T = TypeOf<C, R>;

  FUSEJIT_DEVICE static int column_stride(const Arguments& args) {
    if constexpr (Alternates<C, R>) return 2;
    return C::kInterleaved && !Reused<C, R> ? static_cast<int>(args.team.line_length.value) : 1;
  }

  // `half` is 1 for the second pack of a gated op.
  FUSEJIT_DEVICE static char* address(const Arguments& args, const Place<C>& place, int half = 0) {
    constexpr i64 kSize = sizeof(T);
    constexpr bool kByChannel = C::kView != View::trailing && Reused<C, R>;
    if constexpr (Staged<C, R>) {
      const i64 column =
          Alternates<C, R> ? 2 * place.column + half : (place.column + half * C::kWidth) * column_stride(args);
      return arch::shared_memory() + static_cast<int>(place.row.starts[kSlotOf<C, R>] + column * kSize);
    }
    u64 row = 0;
    if constexpr (Among<R, kByRow<C>>) {
      row = place.row.starts[kSlotOf<C, R>];
    } else {
      const Matrix& matrix = matrix_of<C, R>(args);
      row = reinterpret_cast<u64>(matrix.begin);
      if constexpr (kByChannel && !Among<R, kChannelRoles>) row += place.row.number * matrix.byte_strides.items[0];
    }
    // NOLINTBEGIN(performance-no-int-to-ptr)
    if constexpr (Among<R, C::kPerRow>) return reinterpret_cast<char*>(row);
    if constexpr (Same<T, fp4_e2m1>) return reinterpret_cast<char*>(row + (place.column >> 1));
    if constexpr (Alternates<C, R>) {
      return reinterpret_cast<char*>(row + (2 * place.column + half * (C::kAligned ? C::kPack : 1)) * kSize);
    }
    return reinterpret_cast<char*>(row + (kByChannel ? place.channel : place.column + half * args.columns) * kSize);
    // NOLINTEND(performance-no-int-to-ptr)
  }

  // An address with the pack's misalignment. All packs of a row give the same, so a thread works out one shift.
  FUSEJIT_DEVICE static char* aligned_alike(const Arguments& args, Place<C> place, int half) {
    if constexpr (C::kView == View::trailing) place.column = 0;
    return address(args, place, half);
  }
};

// The whole warp calls this together. N is kPack, or half of it where an element is two codes.
template <class C, Role R, class T, int N>
FUSEJIT_DEVICE void store(const Arguments& args, const Place<C>& place, const Pack<T, N>& pack, int half = 0) {
  using O = Operand<C, R>;
  char* to = O::address(args, place, half);
  if constexpr (C::kStaged) {
    const auto exists = [&](int i) { return i < place.count; };
    store_elements<Memory::shared>(to, pack, exists, C::kThreads * O::column_stride(args));
  } else if constexpr (ShiftsStores<C, R>) {
    if constexpr (C::kRagged && Pack<T, N>::kBytes >= 4) {
      const bool in_run = place.count == C::kPack && (place.follows || lane_index() == 0);
      if (arch::ballot(!in_run) == 0) return store_run(to, pack);
    }
    if (SeldomMisaligned<C, R> && arch::ballot(place.count != C::kPack || misalignment<T, N>(to) != 0) == 0) {
      store_chunks(to, pack);
    } else {
      store_shifted(to, pack, place.count / (C::kPack / N), place.follows);
    }
  } else if constexpr (Direct<C, R>) {
    if (place.count != 0) store_aligned(to, pack);
  } else if constexpr (Alternates<C, R>) {
    store_elements(to, pack, [&](int i) { return i < place.count; }, 2);
  } else if (place.count != 0) {
    store_if_aligned(to, pack);
  }
}

// The value of a tensor that has just one.
template <class C, Role R>
FUSEJIT_DEVICE Real<C> load_item(const Arguments& args) {
  return element(load_aligned<TypeOf<C, R>, 1>(matrix_of<C, R>(args).begin), 0);
}

// Writes one statistic or scale, if the op has that tensor.
template <class C, Role R, class Value>
FUSEJIT_DEVICE void store_item(const Arguments& args, i64 index, Value value) {
  if constexpr (Has<C, R>) {
    using T = TypeOf<C, R>;
    store_aligned(matrix_of<C, R>(args).begin + index * static_cast<i64>(sizeof(T)), narrow<T, 1>(&value));
  }
}

}  // namespace fusejit::kernels
