// Where each layout puts the scale of a row's group, and the padding that a launch must set to zero. `Count` is the
// number of scales in a row. docs/quantization.md has the layouts as formulas.
#pragma once

#include <fusejit/access/operand.cuh>

namespace fusejit::kernels {

// The first blocks of a launch share out the padding, so that the others pay only for one comparison.
inline constexpr u32 kPaddingBlocks = 128;

template <class Visit>
FUSEJIT_DEVICE void share_out(i64 items, Visit visit) {
  const u32 threads = lesser(arch::grid_blocks(), kPaddingBlocks) * arch::block_threads();
#pragma unroll 1
  for (i64 item = arch::block_index() * arch::block_threads() + arch::thread_index(); item < items; item += threads) {
    visit(item);
  }
}

// The bytes that follow each row's last scale, where four scales make a word.
template <class Layout, u32 Count>
FUSEJIT_DEVICE void clear_row_ends(const Arguments& args, char* scales) {
  if constexpr (Count % 4 != 0) {
    share_out(args.rows, [&](i64 row) {
      store_elements(scales + Layout::index(args, row, Count / 4 * 4), Pack<u8, 4>{},
                     [](u32 i) { return i >= Count % 4; });
    });
  }
}

// row_major and column_major, which differ only in a launch's strides.
struct StridedScales {
  FUSEJIT_DEVICE static i64 index(const Arguments& args, i64 row, i64 group) {
    return row * args.scale_row_stride + group * args.scale_group_stride;
  }
  FUSEJIT_DEVICE static void clear_padding(const Arguments& /*args*/, char* /*scales*/) {}
};

// column_major_batched.
template <u32 Count>
struct BatchedScales {
  FUSEJIT_DEVICE static i64 index(const Arguments& args, i64 row, i64 group) {
    const i64 batch = divide(row, args.batch_rows);
    return (batch * Count + group) * args.scale_group_stride + (row - batch * args.batch_rows.value);
  }
  FUSEJIT_DEVICE static void clear_padding(const Arguments& /*args*/, char* /*scales*/) {}
};

// packed_ue8m0: the same, with words of four scales. The index is a byte's.
template <u32 Count>
struct PackedScales {
  static constexpr u32 words() { return (Count + 3) / 4; }

  FUSEJIT_DEVICE static i64 index(const Arguments& args, i64 row, u32 group) {
    return BatchedScales<words()>::index(args, row, group / 4) * 4 + group % 4;
  }

  FUSEJIT_DEVICE static void clear_padding(const Arguments& args, char* scales) {
    if (arch::block_index() >= kPaddingBlocks) return;
    clear_row_ends<PackedScales, Count>(args, scales);
    const i64 rows = args.batch_rows.value;
    const i64 columns = divide(args.rows, args.batch_rows) * words();
    // The tensor ends with its last row, so the last column has no padding.
    share_out(rows % 4 == 0 ? 0 : columns - 1, [&](i64 column) {
      const u32 zero = 0;
#pragma unroll 1
      for (i64 row = rows; row < args.scale_group_stride; ++row) {
        arch::store<4>(scales + (column * args.scale_group_stride + row) * 4, &zero);
      }
    });
  }
};

// swizzled: tiles of 128 rows, each with a word of four scales. The words go by rows 0, 32, 64, 96, 1, 33 and so on.
template <u32 Count>
struct SwizzledScales {
  // Of the tiles that hold the same 128 rows.
  static constexpr i64 band_words() { return i64{(Count + 3) / 4} * 128; }

  FUSEJIT_DEVICE static i64 index(const Arguments& /*args*/, i64 row, u32 group) {
    return swizzled_index(row, group, Count);
  }

  FUSEJIT_DEVICE static void clear_padding(const Arguments& args, char* scales) {
    if (arch::block_index() >= kPaddingBlocks) return;
    clear_row_ends<SwizzledScales, Count>(args, scales);
    const u32 rows = static_cast<u32>(args.rows) % 128;  // of the last band
    char* band = scales + (args.rows >> 7) * band_words() * 4;
    share_out(rows == 0 ? 0 : band_words() / 4, [&](i64 quad) {
      const u32 first_row = static_cast<u32>(quad) % 32;
      if (first_row >= rows) return store_if_aligned(band + quad * 16, Pack<u8, 16>{});
#pragma unroll
      for (int word = 1; word < 4; ++word) {
        if (first_row + 32 * word >= rows) store_if_aligned(band + quad * 16 + 4 * word, Pack<u8, 4>{});
      }
    });
  }
};

}  // namespace fusejit::kernels
