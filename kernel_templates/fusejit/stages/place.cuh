// Where a thread's pack lies in an op's tensors.
#pragma once

#include <fusejit/config.cuh>

namespace fusejit::kernels {

FUSEJIT_DEVICE i64 divide(i64 n, const Divisor& by) {
  return static_cast<i64>(arch::multiply_high(static_cast<u64>(n) * 2, by.magic) >> by.shift);
}

FUSEJIT_DEVICE u32 divide(u32 n, const Divisor& by) { return arch::multiply_high(n * 2, by.narrow_magic) >> by.shift; }

constexpr int count_bits(u32 bits) { return bits == 0 ? 0 : 1 + count_bits(bits & (bits - 1)); }

// The tensors whose rows differ, over trailing axes.
template <class C>
inline constexpr u32 kByRow =
    C::kView != View::trailing
        ? 0
        : C::kTensors & role_set(Role::x, Role::y, Role::residual, Role::residual_out, Role::x_gate, Role::mod_scale,
                                 Role::mod_shift, Role::y_unquantized);

// How many of them come before R.
template <class C, Role R>
// NOLINTNEXTLINE(modernize-avoid-c-style-cast): the linter takes R's substitution for one
inline constexpr int kSlotOf = count_bits(kByRow<C> % role_set(R));

// Its addresses are worked out once and not for each pack, which would slow the compile by a tenth. They are
// integers, because a row that does not exist may lie anywhere.
template <class C>
struct Row {
  i64 number;
  u64 starts[greater(count_bits(kByRow<C>), 1)];  // by kSlotOf; a staged row's are offsets into shared memory
};

// Moves the `starts` of these roles along an axis. Axis 0 sets them.
template <u32 Roles>
FUSEJIT_DEVICE void add_offsets(const Arguments& args, int axis, u64 steps, u64* starts) {
  constexpr int kFirst = count_bits(~Roles & (Roles - 1));
  constexpr u32 kOthers = Roles & (Roles - 1);
  const Matrix& matrix = args.matrices.items[kFirst];
  *starts = (axis == 0 ? reinterpret_cast<u64>(matrix.begin) : *starts) + steps * matrix.byte_strides.items[axis];
  if constexpr (kOthers != 0) add_offsets<kOthers>(args, axis, steps, starts + 1);
}

template <class C>
FUSEJIT_DEVICE Row<C> trailing_row(const Arguments& args, i64 number) {
  Row<C> row{number, {}};
  add_offsets<kByRow<C>>(args, 0, number, row.starts);
  const int divisions = args.leading_divisions;
#pragma unroll 1
  for (int axis = 0; axis < divisions; ++axis) {
    number = divide(number, args.leading_sizes.items[axis]);
    add_offsets<kByRow<C>>(args, axis + 1, number, row.starts);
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
  u32 channel = 0;  // with short or folded lines: the pack's position in its sample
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

}  // namespace fusejit::kernels
