// Where a thread's pack lies in each tensor, and the loads and stores of it.
#pragma once

#include <fusejit/config.cuh>
#include <fusejit/shifted_access.cuh>

namespace fusejit::kernels {

FUSEJIT_DEVICE i64 divide(i64 n, const Divisor& by) {
  return static_cast<i64>(arch::multiply_high(static_cast<u64>(n) * 2, by.magic) >> by.shift);
}

FUSEJIT_DEVICE u32 divide(u32 n, const Divisor& by) { return arch::multiply_high(n * 2, by.narrow_magic) >> by.shift; }

// The tensors whose rows differ, over trailing axes.
template <class C>
inline constexpr u32 kByRow =
    C::kView != View::trailing
        ? 0
        : C::kTensors & role_set(Role::x, Role::y, Role::residual, Role::residual_out, Role::x_gate, Role::mod_scale,
                                 Role::mod_shift, Role::y_unquantized);

constexpr int count_bits(u32 bits) { return bits == 0 ? 0 : 1 + count_bits(bits & (bits - 1)); }

// Its addresses are worked out once and not for each pack, which would slow the compile by a tenth. They are
// integers, because a row that does not exist may lie anywhere.
template <class C>
struct Row {
  i64 number;
  u64 starts[greater(count_bits(kByRow<C>), 1)];  // in the order of their roles
};

template <class C>
FUSEJIT_DEVICE Row<C> trailing_row(const Arguments& args, i64 number) {
  i64 index[kLeadingAxes]{number};  // innermost axis first
  if (args.several_leading_axes) {
#pragma unroll
    for (int axis = 0; axis + 1 < kLeadingAxes; ++axis) {
      index[axis + 1] = divide(index[axis], args.leading_sizes[axis]);
      index[axis] -= index[axis + 1] * args.leading_sizes[axis].value;
    }
  }
  Row<C> row{number, {}};
  int slot = 0;
#pragma unroll
  for (int role = 0; role < kMatrixRoles; ++role) {
    if ((kByRow<C> >> role & 1U) == 0) continue;
    const auto& [begin, strides] = args.matrices[role];
    row.starts[slot++] =
        reinterpret_cast<u64>(begin) + index[0] * strides[0] + index[1] * strides[1] + index[2] * strides[2];
  }
  return row;
}

// Over trailing axes, a pack lies at a row and a column of each tensor. In the other views every full-size
// tensor is packed, so one row holds them all, and the smaller tensors go by sample and channel.
template <class C>
struct Place {
  Row<C> row;
  i64 column;
  int count;        // elements of the pack that exist: 0 for a thread with nothing to do
  bool follows;     // the lane below has the pack before this one
  u32 channel = 0;  // with short lines: the pack's position in its sample
};

template <class C>
FUSEJIT_DEVICE Place<C> sample_place(i64 sample, u32 channel, i64 element, int count, bool follows) {
  return {{sample, {}}, element, count, follows, channel};
}

// The count of a pack that starts `left` elements before the end of its line.
template <class C, class Index>
FUSEJIT_DEVICE int pack_count(Index left, bool line_exists) {
  if (!line_exists || left <= 0) return 0;
  return C::kAligned || C::kWhole ? C::kPack : static_cast<int>(lesser<Index>(left, C::kPack));
}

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

// A load in flight: construction issues it, and only use waits for it.
template <class C, Role R, bool Present = Has<C, R>>
class Load {
  using O = Operand<C, R>;
  using T = typename O::T;

 public:
  Load() = default;

  FUSEJIT_DEVICE Load(const Arguments& args, const Place<C>& place) {
    if (place.count == 0) return;
#pragma unroll
    for (int half = 0; half < kHalves<C>; ++half) {
      const char* from = O::address(args, place, half);
      if constexpr (O::kDirect) {
        raw_[half] = load_aligned < T, O::kCount, !O::kShared && Pack<T, O::kCount>::kBytes == 16 > (from);
      } else if constexpr (O::kShifted) {
        raw_[half] = load_shifted<T, O::kCount>(from, place.count);
      } else {
        raw_[half] = load_whole<T, O::kCount>(from);
      }
    }
  }

  [[nodiscard]] FUSEJIT_DEVICE Pack<T, O::kCount> pack(int half) const {
    if constexpr (O::kShifted) {
      return raw_[half].pack();
    } else {
      return raw_[half];
    }
  }

  [[nodiscard]] FUSEJIT_DEVICE Inputs<C> values() const {
    Inputs<C> result;
#pragma unroll
    for (int half = 0; half < kHalves<C>; ++half) {
      const auto loaded = pack(half);
#pragma unroll
      for (int i = 0; i < C::kPack; ++i) result[half * C::kPack + i] = element(loaded, i % O::kCount);
    }
    return result;
  }

 private:
  Array<Choose<O::kShifted, ShiftedPack<T, O::kCount>, Pack<T, O::kCount>>, kHalves<C>> raw_{};
};

// With short lines, each element of a pack may be in another channel.
template <class C, Role R>
  requires(C::kView == View::short_lines && Operand<C, R>::kShared)
class Load<C, R, true> {
  using T = typename Operand<C, R>::T;

 public:
  Load() = default;

  FUSEJIT_DEVICE Load(const Arguments& args, const Place<C>& place) {
    if (place.count == 0) return;
    Place<C> single = place;
#pragma unroll
    for (int i = 0; i < C::kPack; ++i) {
      single.channel = divide(place.channel + i, args.row_parts);
      raw_[i] = load_aligned<T, 1>(Operand<C, R>::address(args, single));
    }
  }

  [[nodiscard]] FUSEJIT_DEVICE Inputs<C> values() const {
    Inputs<C> result;
#pragma unroll
    for (int i = 0; i < C::kPack; ++i) result[i] = element(raw_[i], 0);
    return result;
  }

 private:
  Array<Pack<T, 1>, C::kPack> raw_{};
};

// An absent tensor leaves the compiler nothing to remove, which shortens the compile.
template <class C, Role R>
class Load<C, R, false> {
 public:
  Load() = default;
  FUSEJIT_DEVICE Load(const Arguments& /*args*/, const Place<C>& /*place*/) {}
  [[nodiscard]] FUSEJIT_DEVICE const Real<C>* values() const { return nullptr; }
};

// Asks L2 for a pack of each of these tensors that the op has.
template <class C, Role R, Role... More>
FUSEJIT_DEVICE void prefetch_packs(const Arguments& args, const Place<C>& place) {
  if constexpr (Has<C, R> && !(R == Role::residual && C::kResidualPerChannel)) {
#pragma unroll
    for (int half = 0; half < kHalves<C>; ++half) {
      if (place.count > 0) arch::prefetch_to_l2(Operand<C, R>::address(args, place, half));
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
