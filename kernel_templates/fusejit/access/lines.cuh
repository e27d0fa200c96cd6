// Lines of pieces in shared memory, and a warp's copies into them.
#pragma once

#include <fusejit/access/pieces.cuh>

namespace fusejit::kernels {

// The pieces of a line trade places in runs of so many.
template <int Pieces>
inline constexpr int kTrading = lesser(Pieces & -Pieces, 8);

// Where a piece lies among lines of `Pieces` each. Those that eight adjacent lines have at one index lie in different
// banks. Padding the lines would do that too, but slows the copies: on an H200, by 8% from memory and 40% from L2.
template <int Pieces>
FUSEJIT_DEVICE int swizzled(u32 line, u32 piece) {
  return static_cast<int>(line * Pieces + (piece ^ line / (8 / kTrading<Pieces>) % kTrading<Pieces>)) * kPieceBytes;
}

// The offset of (line + more lines, piece + more pieces), from the offsets of both terms, whose numbers share no bit.
// The second is a constant, so most of it ends up in the instruction, and a lane keeps only a few addresses.
template <int Pieces>
FUSEJIT_DEVICE char* offset_by(char* lines, int own, int fixed) {
  constexpr int kTraded = kTrading<Pieces> * kPieceBytes - 1;
  return lines + arch::opaque(own ^ (fixed & kTraded)) + (fixed & ~kTraded);
}

// A line of a tensor.
struct Line {
  const char* begin;
  int count;           // of its values
  bool exists = true;  // else it has none
  bool wanted = true;  // else it has no place in shared memory
};

// The warp copies the first `Values` values of the `Lines` lines from `line_at(first)` on, with zeros for those that do
// not exist. A piece goes to `to + offset_of(line, piece)`. The copies belong to each thread's current group.
template <class C, class T, int Lines, int Values, bool FetchesCacheLines = false>
FUSEJIT_DEVICE void copy_lines(int first, const auto& line_at, char* to, const auto& offset_of) {
  constexpr int kSize = sizeof(T);
  constexpr int kN = kInPiece<T>;
  constexpr int kStep = C::kAligned ? kN : 1;  // the values in one access
  constexpr int kAccesses = Values / kStep;
  constexpr int kLanes = lesser(next_power_of_two(kAccesses), C::kAligned ? greater(kWarp / Lines, 8) : kWarp);
  constexpr int kPasses = (kAccesses + kLanes - 1) / kLanes;
  constexpr int kTurns = Lines * kLanes / kWarp;
  const int own_line = first + lane_index() / kLanes;
  const int own_value = lane_index() % kLanes * kStep;
  const int own_offset = offset_of(own_line, own_value / kN) + own_value % kN * kSize;
  const auto for_own = [&](const auto& visit) {
#pragma unroll
    for (int lines = 0, i = 0; lines < Lines; lines += kWarp / kLanes) {
      const Line line = line_at(own_line + lines);
      const char* const from = line.begin + arch::opaque(own_value * kSize);
#pragma unroll
      for (int values = 0; values < Values; values += kLanes * kStep, ++i) {
        if (!line.wanted || own_value + values >= Values) continue;
        visit(i, offset_by<Values / kN>(to, own_offset, offset_of(lines, values / kN)), from + values * kSize,
              line.exists && own_value + values < line.count);
      }
    }
  };
  if constexpr (C::kAligned && arch::kCopiesInBackground) {
    for_own([](int /*i*/, char* place, const char* from, bool exists) {
      arch::copy_or_clear<FetchesCacheLines>(place, from, exists);
    });
  } else {
    // All loads come before the first store, so that they are in flight together.
    Array<Pack<T, kStep>, kTurns * kPasses> loaded{};
    for_own([&](int i, char* /*place*/, const char* from, bool exists) {
      if (exists) loaded[i] = load_aligned<T, kStep>(from);
    });
    for_own([&](int i, char* place, const char* /*from*/, bool /*exists*/) {
      if constexpr (C::kAligned) {
        object_at<Piece<T>>(place) = loaded[i];
      } else {
        object_at<Bits<kSize>>(place) = static_cast<Bits<kSize>>(loaded[i].words[0]);
      }
    });
  }
}

}  // namespace fusejit::kernels
