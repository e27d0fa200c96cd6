// Which tiles of keys a warp takes, and where they lie.
#pragma once

#include <fusejit/ops/attention/units.cuh>

namespace fusejit::kernels::attention {

// A walk that comes before the wait for the kernel ahead may see stale indices, so it serves only to prefetch.
enum class Reading : u8 { in_order, early };

template <int Bytes, Reading How>
FUSEJIT_DEVICE u32 read_word(const char* from) {
  if constexpr (How == Reading::early) return arch::peek<Bytes>(from);
  u32 word;
  arch::load<Bytes>(&word, from);
  return word;
}

// An int32 or int64 whose load may still be in flight.
struct Index {
  u32 low = 0;
  u32 high = 0;

  template <Reading How>
  FUSEJIT_DEVICE void load(const char* from, bool wide) {
    low = read_word<4, How>(from);
    if (wide) high = read_word<4, How>(from + 4);
  }

  [[nodiscard]] FUSEJIT_DEVICE i64 value(bool wide) const {
    return wide ? static_cast<i64>(low | static_cast<u64>(high) << 32) : static_cast<int>(low);
  }
};

// What an element of the mask adds to a score: -inf for a key that does not count.
template <class Mask>
FUSEJIT_DEVICE float bias_of(u32 bits) {
  if constexpr (Same<Mask, bool_>) {
    return bits != 0 ? 0 : minus_infinity();
  } else {
    constexpr u32 kLowest = Same<Mask, f32> ? 0xff7fffffU : (Same<Mask, bf16> ? 0xff7fU : 0xfbffU);
    return bits == kLowest ? minus_infinity() : element(Pack<Mask, 1>{{bits}}, 0);
  }
}

struct KeyTile {
  int first;    // key
  bool masked;  // the mask changes some score
  Index block;  // of the caches, for the key with the lane's number
};

template <class C, Reading How>
class KeyWalk {
 public:
  FUSEJIT_DEVICE KeyWalk(const AttentionArguments& args, const Unit<C>& unit)
      : args_(args),
        unit_(unit),
        length_(args.keys),
        end_(args.keys),
        step_(block_warps() * static_cast<int>(args.members.value) * C::kKeys),
        next_((from_lane(warp_index(), 0) * static_cast<int>(args.members.value) + unit.member) * C::kKeys) {
    if constexpr (C::kHasLengths) {
      Index length;
      length.load<How>(args.lengths.begin + unit.sequence * args.lengths.strides[0], args.wide_lengths);
      length_ = static_cast<int>(lesser<i64>(greater<i64>(length.value(args.wide_lengths), 0), args.keys));
      end_ = end_for(unit.row_at(args, unit.rows - 1));
    }
    if constexpr (C::kHasWindow) {
      begin_ = greater(end_for(unit.row_at(args, 0)) - args.window, 0);
      next_ += begin_ / C::kKeys * C::kKeys;
    }
  }

  // The key after the last that a row may see.
  [[nodiscard]] FUSEJIT_DEVICE int end_for(const QueryRow& row) const {
    return C::kHasLengths ? greater(length_ - (args_.queries - 1 - row.query), 0) : length_;
  }

  [[nodiscard]] FUSEJIT_DEVICE bool is_past(const KeyTile& tile) const { return tile.first >= end_; }

  // Starts reading the table, without waiting for the length.
  FUSEJIT_DEVICE KeyTile next() {
    KeyTile tile = next_keys();
    int page = tile.first + lane_index() % C::kKeys;
    if (C::kPaged && page < args_.keys) {
      split_off(page, args_.page);
      const StridedTensor& table = args_.block_table;
      tile.block.template load<How>(
          table.begin + unit_.sequence * table.strides[0] + static_cast<u32>(page) * table.strides[1],
          args_.wide_table);
    }
    return tile;
  }

  // Where the key with the lane's number lies in k or v, in bytes. It is negative unless some row may see that key.
  [[nodiscard]] FUSEJIT_DEVICE i64 offset_in(const StridedTensor& cache, const KeyTile& tile) const {
    const int key = tile.first + lane_index() % C::kKeys;
    int page = key;
    const int place = C::kPaged ? split_off(page, args_.page) : key;
    const i64 block = C::kPaged ? tile.block.value(args_.wide_table) : unit_.sequence;
    if (key < begin_ || key >= end_ || block < 0 || block >= i64{args_.blocks}) return -1;
    return static_cast<u32>(block) * cache.strides[0] + static_cast<u32>(place) * cache.strides[1] +
           static_cast<u32>(unit_.kv_head) * cache.strides[2];
  }

 private:
  // With a mask, the warp looks at so many of its tiles at once, and skips those without a key that counts.
  static constexpr int kMaskLoads = 8;
  static constexpr int kScanned = kMaskLoads * kWarp / C::kKeys;
  static constexpr u32 kWantedBits = (1U << kScanned) - 1;

  FUSEJIT_DEVICE KeyTile next_keys() {
    if constexpr (C::kHasMask) {
      for (; (scanned_ & kWantedBits) == 0 && next_ < end_; next_ += kScanned * step_) scanned_ = scan_mask();
      if ((scanned_ & kWantedBits) == 0) return {end_, false, {}};
      const int skipped = arch::trailing_zeros(scanned_);
      scanned_ &= scanned_ - 1;
      return {next_ - (kScanned - skipped) * step_, (scanned_ >> (kScanned + skipped) & 1U) != 0, {}};
    } else {
      next_ += step_;
      return {next_ - step_, false, {}};
    }
  }

  // Two bits for each tile from next_ on: a low one if some key counts, and kScanned higher, one if it is masked.
  [[nodiscard]] FUSEJIT_DEVICE u32 scan_mask() const {
    using Mask = typename C::Mask;
    constexpr int kAbreast = kWarp / C::kKeys;
    const int first = next_ + lane_index() / C::kKeys * step_ + lane_index() % C::kKeys;
    u32 found = 0;
#pragma unroll 1
    for (int row = 0; row < (args_.mask_rows_differ ? unit_.rows : 1); ++row) {
      const char* const mask = unit_.mask_of(args_, unit_.row_at(args_, row));
      Array<u32, kMaskLoads> bits;
#pragma unroll
      for (int i = 0; i < kMaskLoads; ++i) {
        bits[i] = read_word<sizeof(Mask), How>(mask + lesser<u32>(first + i * kAbreast * step_, end_ - 1) *
                                                          args_.mask.strides[3]);
      }
#pragma unroll
      for (int i = 0; i < kMaskLoads; ++i) {
        const float bias = bias_of<Mask>(bits[i]);
        found |= ((bias != minus_infinity() ? 1U : 0) | (bias != 0 ? 1U << kScanned : 0)) << i * kAbreast;
      }
    }
    return butterfly(found << lane_index() / C::kKeys, kWarp,
                     [](u32 own, int partner) { return own | from_partner(own, partner); });
  }

  const AttentionArguments& args_;
  const Unit<C>& unit_;
  int length_;
  int begin_ = 0;  // no row of the unit sees a key outside [begin_, end_)
  int end_;
  int step_;  // from one of the warp's tiles to the next
  int next_;
  u32 scanned_ = 0;  // for the kScanned tiles before next_
};

}  // namespace fusejit::kernels::attention
