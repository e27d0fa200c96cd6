// Where a rotary embedding's pairs and angles lie, and how a pair turns.
#pragma once

#include <fusejit/access/shifted.cuh>

namespace fusejit::kernels {

// The names are those of the public enum RopeStyle.
enum class Pairs : u8 { half, interleaved };

// A row of `Width` values is heads of `Head`. In each, a run of `Dims` values turns, from `Offset` on. All of a pack
// turns or none of it, and it holds whole pairs, or only first values of pairs, or only second ones.
template <Pairs Style, u32 Width, u32 Head, u32 Dims, u32 Offset, u32 Pack, bool FullTables>
struct Rotary {
  // The tables have an entry for each value that turns, and not one for each pair.
  static constexpr bool has_full_tables() { return FullTables; }
  static constexpr bool is_half() { return Style == Pairs::half; }
  static constexpr bool has_pairs_in_pack() { return !is_half() && Pack > 1; }
  static constexpr bool passes_some() { return Dims < Head; }
  static constexpr u32 dims() { return Dims; }
  // From a pair's first value to its second.
  static constexpr u32 distance() { return is_half() ? Dims / 2 : 1; }

  // How far into its head's run a column lies. Before the run, it wraps around to a large number.
  static constexpr u32 in_run(u32 column) { return (Head == Width ? column : column % Head) - Offset; }
  static constexpr bool turns(u32 column) { return Dims == Head || in_run(column) < Dims; }
  static constexpr bool is_second(u32 column) {
    return is_half() ? in_run(column) >= Dims / 2 : in_run(column) % 2 == 1;
  }
  static constexpr u32 angle_of(u32 column) {
    if constexpr (FullTables) return in_run(column);
    return is_half() ? in_run(column) - (is_second(column) ? Dims / 2 : 0) : in_run(column) / 2;
  }

  // Within a head, the column of the n-th value that turns, and of the n-th that does not.
  static constexpr u32 turning(u32 n) { return Offset + n; }
  static constexpr u32 passing(u32 n) { return n < Offset ? n : n + Dims; }

  // Two lanes swap their packs to turn them, so those must be in one warp. Where the row's own order does not give
  // that, threads take the packs in this one: each pack of first values and then its partner, head by head, and at last
  // the packs that do not turn. With packs of 4, a head of 20 and a half-style run of 16, the columns are 0, 8, 4, 12
  // and 16.
  static constexpr u32 reordered(u32 nominal) {
    constexpr u32 kTurning = Width / Head * Dims;
    if constexpr (passes_some()) {
      if (const u32 n = nominal - kTurning; nominal >= kTurning) {
        return n / (Head - Dims) * Head + passing(n % (Head - Dims));
      }
    }
    const u32 pack = nominal % Dims / Pack;
    return nominal / Dims * Head + turning(is_half() ? pack / 2 * Pack + pack % 2 * distance() : pack);
  }
};

// One value of a pair. `across` is the pair's first value for the second, and minus its second for the first.
template <class R>
FUSEJIT_DEVICE R turned(R value, R across, R cos, R sin) {
  return fma(across, sin, value * cos);
}

// What every value of a row becomes if its position lies outside the tables.
FUSEJIT_DEVICE f32 lost_value() { return arch::from_bits(0x7fc00000U); }

// N entries of a table's row, from number `first` on.
template <class T, int N, bool Aligned>
FUSEJIT_DEVICE Pack<T, N> load_angles(u64 row, u32 first, int stride) {
  const auto* entries = reinterpret_cast<const char*>(row);  // NOLINT(performance-no-int-to-ptr)
  if constexpr (Aligned && N > 1) return load_aligned<T, N>(entries + first * sizeof(T));
  return load_elements<T, N>(entries + static_cast<u64>(first) * stride * sizeof(T), N, stride);
}

}  // namespace fusejit::kernels
