// The scales of narrow weights, which follow the codes in a stage. They lie in too many layouts, and too seldom in
// whole pieces, for the copies that bring the codes, so they pass through a warp's registers.
//
// The four lanes that share a column each get a quarter of its scales in their warp's slice. The config has:
//   Scale, kHasScales, kHasStaticScales
//   kScaleGroup, kScaleOutputs   the values of K and the columns that share a scale
//   kScaleAccess                 the scales in one load
//   kAdjacentScales              whether those of a column are adjacent bytes. Otherwise kScalesInWord at a time are
//   kSwizzlesScales
#pragma once

#include <fusejit/access/codes.cuh>
#include <fusejit/ops/linear/panels.cuh>

namespace fusejit::kernels::linear {

template <class C>
concept Scaled = Narrow<C> && (C::kHasScales || C::kHasStaticScales);

// Lane 4g + t has the columns 2g and 2g + 1 of each tile of 16.
FUSEJIT_DEVICE int own_column(int number) {
  return number / 2 * kNarrowTileColumns + lane_index() / 4 * 2 + number % 2;
}

// A stage has some words for each lane of each warp that multiplies.
template <class C>
struct ScaleWords {
  using Scale = typename C::Scale;

  static constexpr u32 kInRow = (C::kWidth - 1) / C::kScaleGroup + 1;
  static constexpr int kInSlice = greater(kSliceValues<C> / C::kScaleGroup, 1);
  static constexpr int kInLane = greater(kInSlice / 4, 1);
  static constexpr int kOwnColumns = 2 * C::kColumns / kNarrowTileColumns;
  static constexpr int kOfColumn = Pack<Scale, kInLane>::kWords;
  static constexpr int kOfStaticScale = C::kHasScales ? kOwnColumns * kOfColumn : 0;  // that word's number
  static constexpr int kWarps = C::kCopyEngine && kInRow == 1 ? 1 : C::kWarps;        // with words of their own

  FUSEJIT_DEVICE static u32& at(char* stage, int thread, int word) {
    return object_at<u32>(stage + C::kColumns * C::kLineBytes + (word * kWarps * kWarp + thread) * 4);
  }
};

// The scales of `Warps` adjacent warps on their way into a stage. The thread waits for them only in store().
template <class C, int Warps>
class ScaleCopy {
 public:
  FUSEJIT_DEVICE ScaleCopy(const LinearArguments& args, const StageSource& from, int first_warp)
      : first_thread_(first_warp * kWarp + lane_index()) {
    const LinearScales& scales = args.scales[from.panel.weight];
    if constexpr (C::kHasStaticScales) {
      static_scale_ = load_aligned<f32, 1>(scales.static_scale + from.expert * scales.static_stride);
    }
    const bool is_last = Words::kInRow > 1 && C::kWidth % C::kChunk != 0 && from.k == (C::kChunks - 1) * C::kChunk;
    const u32 in_slice = static_cast<u32>(lane_index()) % (Words::kInSlice / Words::kInLane) * Words::kInLane;
#pragma unroll
    for (int i = 0; i < kColumns * Warps * kLoads; ++i) {
      // Columns that the panel lacks repeat its last.
      const u32 column = from.panel.first + lesser(own_column(i / kLoads % Words::kOwnColumns), from.panel.columns - 1);
      const u32 slice = (first_warp + i / kLoads / Words::kOwnColumns) * kSliceValues<C>;
      const u32 own = in_slice + i % kLoads * C::kScaleAccess;
      if (is_last && slice + own * C::kScaleGroup >= C::kWidth % C::kChunk) continue;
      const u32 group = Words::kInRow == 1 ? 0 : (from.k + slice) / C::kScaleGroup + own;
      loaded_[i] = load_aligned<Scale, C::kScaleAccess>(scales.begin + offset_of(args, from, column, group));
    }
  }

  FUSEJIT_DEVICE void store(char* stage) const {
    constexpr int kBytes = Pack<Scale, C::kScaleAccess>::kBytes;
#pragma unroll
    for (int warp = 0; warp < Warps; ++warp) {
      const int thread = first_thread_ + warp * kWarp;
      if constexpr (C::kHasStaticScales) Words::at(stage, thread, Words::kOfStaticScale) = static_scale_.words[0];
      Array<u32, Words::kOwnColumns * Words::kOfColumn> words{};
#pragma unroll
      for (int i = 0; i < kColumns * kLoads; ++i) {
        const u32 bits = loaded_[warp * kColumns * kLoads + i].words[0];
        words[i / kLoads * Words::kOfColumn + i % kLoads * kBytes / 4] |= bits << i % kLoads * kBytes % 4 * 8;
      }
#pragma unroll
      for (int word = 0; word < Words::kOfStaticScale; ++word) Words::at(stage, thread, word) = words[word];
    }
  }

 private:
  using Words = ScaleWords<C>;
  using Scale = typename C::Scale;

  static constexpr int kColumns = C::kHasScales ? Words::kOwnColumns : 0;
  static constexpr int kLoads = Words::kInLane / C::kScaleAccess;

  FUSEJIT_DEVICE static i64 offset_of(const LinearArguments& args, const StageSource& from, u32 column, u32 group) {
    if constexpr (C::kSwizzlesScales) {
      return swizzled_index(i64{from.expert} * args.weights[from.panel.weight].columns + column, group, Words::kInRow);
    } else {
      const auto& strides = args.scales[from.panel.weight].strides;
      const i64 in_row = C::kAdjacentScales ? group : group / C::kScalesInWord * strides[2] + group % C::kScalesInWord;
      return from.expert * strides[0] + column / C::kScaleOutputs * strides[1] + in_row;
    }
  }

  int first_thread_;
  Array<Pack<Scale, C::kScaleAccess>, Words::kOwnColumns * Warps * kLoads> loaded_{};  // by warp, column and load
  Pack<f32, 1> static_scale_{};
};

struct NoScaleCopy {
  FUSEJIT_DEVICE void store(char* /*stage*/) const {}
};

// For a warp's own slice or, with the copy engine, for all of a stage.
template <class C>
FUSEJIT_DEVICE auto start_scale_copy([[maybe_unused]] const LinearArguments& args,
                                     [[maybe_unused]] const StageSource& from) {
  if constexpr (!Scaled<C>) {
    return NoScaleCopy{};
  } else {
    return ScaleCopy<C, C::kCopyEngine ? ScaleWords<C>::kWarps : 1>(args, from, C::kCopyEngine ? 0 : warp_index());
  }
}

// A lane's scales for one tile of a stage. One that the op lacks is 1, and one past the end of a row is finite.
template <class C>
class TileScales {
 public:
  using Words = ScaleWords<C>;

  Array<Array<float, Words::kInLane>, 2> of_groups;
  float of_weight;

  FUSEJIT_DEVICE TileScales(char* stage, int thread, int tile)
      : of_weight(C::kHasStaticScales ? arch::from_bits(Words::at(stage, thread, Words::kOfStaticScale)) : 1) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      Pack<Scale, Words::kInLane> pack{};
#pragma unroll
      for (int word = 0; word < (C::kHasScales ? Words::kOfColumn : 0); ++word) {
        pack.words[word] = word_for(stage, thread, (2 * tile + side) * Words::kOfColumn + word);
      }
#pragma unroll
      for (int i = 0; i < Words::kInLane; ++i) of_groups[side][i] = C::kHasScales ? value_of(pack, i) : 1;
    }
  }

 private:
  using Scale = typename C::Scale;

  // With groups of 16, the first two lanes of a column need its even scales, and the others its odd ones. Each takes
  // those of half the slice.
  FUSEJIT_DEVICE static u32 word_for(char* stage, int thread, int word) {
    if constexpr (C::kScaleGroup >= 32) return Words::at(stage, thread, word);
    const auto two =
        object_at<Pack<u32, 2>>(reinterpret_cast<char*>(&Words::at(stage, (thread & ~3) + thread % 2 * 2, word)));
    return arch::pick_bytes(two.words[0], two.words[1],
                            (Words::kInLane == 4 ? 0x6420 : 0x4040) + (thread >> 1 & 1) * 0x1111);
  }

  FUSEJIT_DEVICE static float value_of(const Pack<Scale, Words::kInLane>& pack, int i) {
    if constexpr (Same<Scale, fp8_e8m0>) {
      // As an exponent field, 0 would be zero and not 2^-127, and 255 infinity and not NaN.
      const float power = fmax(arch::from_bits(pack.words[0] << (23 - 8 * i) & 0x7f800000U), 0x1p-127F);
      return fma(power, 0.0F, power);
    } else if constexpr (Same<Scale, fp8_e4m3>) {
      return element(widened_fp8<Scale>(pack.words[0], i / 2), i % 2);
    } else {
      return element(pack, i);
    }
  }
};

}  // namespace fusejit::kernels::linear
