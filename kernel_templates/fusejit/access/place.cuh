// Where a thread's pack lies in an op's tensors.
#pragma once

#include <fusejit/config.cuh>

namespace fusejit::kernels {

FUSEJIT_DEVICE i64 divide(i64 n, const Divisor& by) {
  return static_cast<i64>(arch::multiply_high(static_cast<u64>(n) * 2, by.magic) >> by.shift);
}

FUSEJIT_DEVICE u32 divide(u32 n, const Divisor& by) { return arch::multiply_high(n * 2, by.narrow_magic) >> by.shift; }

// Where a tensor has a row. `args` has the leading sizes.
FUSEJIT_DEVICE char* row_in(const auto& args, const Matrix& matrix, i64 row) {
  i64 offset = row * matrix.byte_strides[0];
#pragma unroll 1
  for (int axis = 0; axis < int{args.leading_divisions}; ++axis) {
    row = divide(row, args.leading_sizes[axis]);
    offset += row * matrix.byte_strides[axis + 1];
  }
  return matrix.begin + offset;
}

// The op's tensors that have an address of their own for each row.
template <class C>
inline constexpr Roles kByRow =
    C::kView == View::trailing ? C::kTensors & kMatrixRoles & ~(C::kPerHead ? 0 : Roles{kChannelRoles}) : 0;

// A role's index in Row::starts.
template <class C, Role R>
// NOLINTNEXTLINE(modernize-avoid-c-style-cast): the linter takes R's substitution for one
inline constexpr int kSlotOf = position_in(kByRow<C>, R);

// A row's addresses are worked out once and not for each pack, which would slow the compile by a tenth. They are
// integers, because a row that does not exist may lie anywhere.
template <class C>
struct Row {
  i64 number;                                   // of the row or, where the view is not trailing, of the sample
  u64 starts[greater(count_of(kByRow<C>), 1)];  // by kSlotOf; a staged row's are offsets into shared memory
};

// Moves a row's address in each tensor of `Set` by `index` places along an axis. Axis 0 sets it.
template <class C, Roles Set>
FUSEJIT_DEVICE void add_offsets(const Arguments& args, int axis, u64 index, u64* starts) {
  const Matrix& matrix = matrix_of<C, first_of(Set)>(args);
  *starts = (axis == 0 ? reinterpret_cast<u64>(matrix.begin) : *starts) + index * matrix.byte_strides.items[axis];
  if constexpr (rest_of(Set) != 0) add_offsets<C, rest_of(Set)>(args, axis, index, starts + 1);
}

template <class C>
FUSEJIT_DEVICE Row<C> trailing_row(const Arguments& args, i64 number) {
  Row<C> row{number, {}};
  add_offsets<C, kByRow<C>>(args, 0, number, row.starts);
  const int divisions = args.leading_divisions;
#pragma unroll 1
  for (int axis = 0; axis < divisions; ++axis) {
    number = divide(number, args.leading_sizes.items[axis]);
    add_offsets<C, kByRow<C>>(args, axis + 1, number, row.starts);
  }
  return row;
}

// Over trailing axes, a pack lies at a row and a column of each tensor. In the other views every full-size
// tensor is packed, so one row holds them all, and the smaller tensors go by sample and channel.
template <class C>
struct Place {
  Row<C> row;
  i64 column;
  int count;     // elements of the pack that exist: 0 for a thread with nothing to do
  bool follows;  // the lane below has the pack before this one, so a shifted store may join the two
  // The pack's first channel, for parameters. Where a pack may span channels (short or folded lines), it is that
  // channel times a line's length, plus how far into the line the pack starts.
  u32 channel = 0;
  int most_lines = 0;  // that such a pack lies in, where the code knows that. With 1, `channel` is simply its own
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
