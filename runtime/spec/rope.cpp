#include "runtime/spec/rope.hpp"

#include <algorithm>
#include <numeric>

#include "runtime/spec/shapes.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit::detail {

int Rotation::longest_pack(int limit) const {
  const std::int64_t run = style == RopeStyle::half ? dims / 2 : dims;
  return static_cast<int>(std::gcd(std::gcd<std::int64_t>(limit, head), std::gcd(run, offset)));
}

int Rotation::lanes_for_pairs(int pack) const {
  if (style == RopeStyle::interleaved) {
    if (pack > 1) return 1;
    return offset % 2 == 0 && (head % 2 == 0 || head == width) ? 2 : 0;
  }
  for (int lanes = 2; lanes <= kernels::kWarp; lanes *= 2) {
    bool fits = true;
    // After that many heads, they start in the same lanes again.
    for (std::int64_t start = offset; start < std::min(width, lanes * head); start += head) {
      fits = fits && start / pack / lanes == (start + dims - 1) / pack / lanes;
    }
    if (fits) return lanes;
  }
  return 0;
}

Rotation rotation_of(const OpSpec& spec) {
  const Rope& rope = spec.rope.value();
  const std::int64_t head = rope.head_dim ? *rope.head_dim : spec.width();
  return {rope.style, spec.width(), head, rope.dims ? *rope.dims : head, rope.offset, rope.full_tables};
}

void check_rope(const OpSpec& spec) {
  const auto [style, width, head, dims, offset, full_tables] = rotation_of(spec);
  if (head < 2 || width == 0 || width % head != 0) {
    refuse_key("head_dim", "is {}; it should be at least 2, and divide the last axis, which is {}", head, width);
  }
  if (dims < 2 || dims > head || dims % 2 != 0) {
    refuse_key("dims", "is {}; it should be an even number from 2 to the head's {}", dims, head);
  }
  if (offset < 0 || offset + dims > head) {
    refuse_key("offset", "is {}; with dims of {} in a head of {}, it should be from 0 to {}", offset, dims, head,
               head - dims);
  }
  if (const DType table = dtype_of(spec, Role::cos); table != spec.dtype && table != DType::f32) {
    refuse_key("table_dtype", "is {}; it should be f32 or the op's dtype, {}", name_of(table), name_of(spec.dtype));
  }
}

bool rope_allows_pack(const OpSpec& spec, int pack) {
  const Rotation rotation = rotation_of(spec);
  if (rotation.longest_pack(pack) != pack) return false;
  return !spec.scales_each(ScaleSpan::group) || (pack >= spec.shortest_pack() && rotation.lanes_for_pairs(pack) != 0);
}

}  // namespace fusejit::detail
