// Where and how a thread reaches its pack in each tensor, and the stores there.
#pragma once

#include <fusejit/shifted_access.cuh>
#include <fusejit/stages/place.cuh>

namespace fusejit::kernels {

template <class C, Role R>
struct Operand {
  static constexpr bool kIsParam = R == Role::weight || R == Role::bias;
  static constexpr bool kIsResidual = R == Role::residual || R == Role::residual_out;
  static constexpr bool kOneRow = kIsParam || R == Role::input_bias;
  static constexpr bool kShared = kOneRow || R == Role::x_gate || R == Role::mod_scale || R == Role::mod_shift ||
                                  (R == Role::residual && C::kResidualPerChannel);
  static constexpr int kCount = kShared && C::kView == View::channels_first ? 1 : C::kPack;
  static constexpr bool kSpansChannels = kShared && (C::kView == View::short_lines || C::kMayFold);
  static constexpr bool kDirect = C::kAligned || kCount == 1;
  static constexpr bool kShiftsStores = !kDirect && !C::kWhole && !C::kStaged;
  // Parameters start at a tensor's start, and WideRowWalk cuts a channels-first group's packs to be aligned.
  static constexpr bool kSeldomMisaligned = kOneRow || (C::kView == View::channels_first && !kStridedAxis<C>);
  static constexpr bool kShiftsLoads = kShiftsStores && !kSeldomMisaligned;
  static constexpr Memory kMemory = C::kStaged && !kShared ? Memory::shared : Memory::global;

  using T = Choose<kIsParam, typename C::Param,
                   Choose<kIsResidual, typename C::Residual, Choose<R == Role::y, typename C::Y, typename C::X>>>;

  FUSEJIT_DEVICE static int column_stride(const Arguments& args) {
    return C::kInterleaved && !kShared ? static_cast<int>(args.team.line_length.value) : 1;
  }

  FUSEJIT_DEVICE static char* address(const Arguments& args, const Place<C>& place, int half = 0) {
    constexpr i64 kSize = sizeof(T);
    constexpr bool kByChannel = C::kView != View::trailing && kShared;
    if constexpr (kMemory == Memory::shared) {
      const i64 column = (place.column + half * C::kWidth) * column_stride(args);
      return arch::shared_memory() + static_cast<int>(place.row.starts[kSlotOf<C, R>] + column * kSize);
    }
    u64 row = 0;
    if constexpr (C::kView == View::trailing && !kOneRow) {
      row = place.row.starts[kSlotOf<C, R>];
    } else {
      const Matrix& matrix = args.matrices.items[static_cast<int>(R)];
      row = reinterpret_cast<u64>(matrix.begin);
      if constexpr (kByChannel && !kOneRow) row += place.row.number * matrix.byte_strides[0];
    }
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<char*>(row + (kByChannel ? place.channel : place.column + half * args.columns) * kSize);
  }
};

// The whole warp calls this together.
template <class C, Role R, class T>
FUSEJIT_DEVICE void store(const Arguments& args, const Place<C>& place, const Pack<T, C::kPack>& pack, int half = 0) {
  using O = Operand<C, R>;
  char* to = O::address(args, place, half);
  if constexpr (C::kStaged) {
    const auto exists = [&](int i) { return i < place.count; };
    store_elements<Memory::shared>(to, pack, exists, C::kThreads * O::column_stride(args));
  } else if constexpr (O::kShiftsStores) {
    if (O::kSeldomMisaligned && arch::ballot(place.count != C::kPack || misalignment<T, C::kPack>(to) != 0) == 0) {
      store_chunks(to, pack);
    } else {
      store_shifted(to, pack, place.count, place.follows);
    }
  } else if constexpr (O::kDirect) {
    if (place.count != 0) store_aligned(to, pack);
  } else if (place.count != 0) {
    store_if_aligned(to, pack);
  }
}

template <Role R>
FUSEJIT_DEVICE char* vector(const Arguments& args) {
  return args.vectors[static_cast<int>(R) - kMatrixRoles];
}

// Writes one statistic or scale, if the op has that tensor.
template <class C, Role R, class T, class Value>
FUSEJIT_DEVICE void store_item(const Arguments& args, i64 index, Value value) {
  if constexpr (Has<C, R>) store_aligned(vector<R>(args) + index * static_cast<i64>(sizeof(T)), narrow<T, 1>(&value));
}

}  // namespace fusejit::kernels
