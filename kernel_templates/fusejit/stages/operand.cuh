// The loads and stores of a thread's pack in each tensor.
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
  static constexpr int kCount =
      kShared && (C::kView == View::channels_first || C::kView == View::short_lines) ? 1 : C::kPack;
  static constexpr bool kDirect = C::kAligned || kCount == 1;
  static constexpr bool kShifted = !kDirect && !C::kWhole;

  using T = Choose<kIsParam, typename C::Param,
                   Choose<kIsResidual, typename C::Residual, Choose<R == Role::y, typename C::Y, typename C::X>>>;

  FUSEJIT_DEVICE static char* address(const Arguments& args, const Place<C>& place, int half = 0) {
    constexpr i64 kSize = sizeof(T);
    constexpr bool kByChannel = C::kView != View::trailing && kShared;
    constexpr int kSlot = count_bits(kByRow<C> & (role_set(R) - 1));
    u64 row = 0;
    if constexpr (C::kView == View::trailing && !kOneRow) {
      row = place.row.starts[kSlot];
    } else {
      const Matrix& matrix = args.matrices.items[static_cast<int>(R)];
      row = reinterpret_cast<u64>(matrix.begin);
      if constexpr (kByChannel && !kOneRow) row += place.row.number * matrix.byte_strides[0];
    }
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<char*>(row + (kByChannel ? place.channel : place.column + half * args.columns) * kSize);
  }
};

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
  using Raw = Choose<O::kShifted, ShiftedPack<T, O::kCount>, Pack<T, O::kCount>>;

 public:
  PackLoad() = default;

  FUSEJIT_DEVICE PackLoad(const Arguments& args, const Place<C>& place) : raw_{} {
    if (place.count == 0) return;
    raw_[0] = start(O::address(args, place), place.count);
    if constexpr (C::kGated) raw_[1] = start(O::address(args, place, 1), place.count);
  }

  [[nodiscard]] FUSEJIT_DEVICE Values<C, T, O::kCount> values() const {
    if constexpr (C::kGated) {
      return {{raw_[0], raw_[1]}};
    } else {
      return {{raw_[0]}};
    }
  }

 private:
  FUSEJIT_DEVICE static Raw start(const char* from, int count) {
    if constexpr (O::kDirect) {
      return load_aligned<T, O::kCount>(from);
    } else if constexpr (O::kShifted) {
      return load_shifted<T, O::kCount>(from, count);
    } else {
      return load_whole<T, O::kCount>(from);
    }
  }

  Raw raw_[kHalves<C>];
};

// With short lines, each element of a pack may be in another channel.
template <class C, Role R>
  requires(C::kView == View::short_lines && Operand<C, R>::kShared)
class PackLoad<C, R> {
  using T = typename Operand<C, R>::T;

 public:
  PackLoad() = default;

  FUSEJIT_DEVICE PackLoad(const Arguments& args, const Place<C>& place) : raw_{} {
    if (place.count == 0) return;
    Place<C> single = place;
#pragma unroll
    for (int i = 0; i < C::kPack; ++i) {
      single.channel = divide(place.channel + i, args.row_parts);
      raw_[i] = load_aligned<T, 1>(Operand<C, R>::address(args, single));
    }
  }

  [[nodiscard]] FUSEJIT_DEVICE PackLoad values() const { return *this; }
  FUSEJIT_DEVICE Real<C> operator[](int i) const { return element(raw_[i], 0); }

 private:
  Pack<T, 1> raw_[C::kPack];
};

// An absent tensor leaves the compiler nothing to remove, which shortens the compile.
template <class C>
struct NoLoad {
  NoLoad() = default;
  FUSEJIT_DEVICE NoLoad(const Arguments& /*args*/, const Place<C>& /*place*/) {}
  [[nodiscard]] FUSEJIT_DEVICE static const Real<C>* values() { return nullptr; }
};

template <class C, Role R>
using Load = Choose<Has<C, R>, PackLoad<C, R>, NoLoad<C>>;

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

// The whole warp calls this together.
template <class C, Role R, class T>
FUSEJIT_DEVICE void store(const Arguments& args, const Place<C>& place, const Pack<T, C::kPack>& pack, int half = 0) {
  char* to = Operand<C, R>::address(args, place, half);
  if constexpr (Operand<C, R>::kShifted) {
    store_shifted(to, pack, place.count, place.follows);
  } else if constexpr (Operand<C, R>::kDirect) {
    if (place.count != 0) store_aligned(to, pack);
  } else if (place.count != 0) {
    store_whole(to, pack);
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
