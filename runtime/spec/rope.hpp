// Which values of a row a rotary embedding turns, and what that asks of a kernel's packs.
#pragma once

#include <cstdint>

#include "runtime/spec/op_spec.hpp"

namespace fusejit::detail {

// An op's `rope` with its defaults filled in. A row is heads of `head` values, in each of which `dims` values turn,
// from `offset` on.
struct Rotation {
  RopeStyle style;
  std::int64_t width;
  std::int64_t head;
  std::int64_t dims;
  std::int64_t offset;
  bool full_tables = false;

  [[nodiscard]] std::int64_t table_width() const { return full_tables ? dims : dims / 2; }

  // The longest pack, up to `limit`, whose values all turn or all pass through, and that lies in one half of a
  // half-style run.
  [[nodiscard]] int longest_pack(int limit) const;

  // The fewest lanes, a power of two, that hold both values of every pair when they take a row's packs in order.
  // 0 if no warp does, so that the packs must be reordered.
  [[nodiscard]] int lanes_for_pairs(int pack) const;

  // The entries of `cos` that a pack needs.
  [[nodiscard]] int angles_in(int pack) const {
    return style == RopeStyle::interleaved && pack > 1 && !full_tables ? pack / 2 : pack;
  }
};

Rotation rotation_of(const OpSpec& spec);

// Throws a ConfigError that names the key of `rope` at fault.
void check_rope(const OpSpec& spec);

// Whether kernels with this pack can rotate, and keep the values that share a scale in adjacent lanes.
bool rope_allows_pack(const OpSpec& spec, int pack);

}  // namespace fusejit::detail
