// The tensors of indices, whose values say which rows exist and where their angles are. Each is int32 or int64, as a
// launch gives it.
#pragma once

#include <fusejit/access/place.cuh>

namespace fusejit::kernels {

// A negative index gives 2^31 or more, so one comparison with a smaller bound tells whether it is in range. Extending
// its sign would wait for the load.
FUSEJIT_DEVICE u64 load_index(u64 address, bool wide) {
  const auto* from = reinterpret_cast<const char*>(address);  // NOLINT(performance-no-int-to-ptr)
  u32 low = 0;
  u32 high = 0;
  arch::load<4>(&low, from);
  if (wide) arch::load<4>(&high, from + 4);
  return low | static_cast<u64>(high) << 32;
}

template <class C>
concept LooksUp = Has<C, Role::positions> || Has<C, Role::row_counts>;

// Reads a row's indices, so it comes after enter_stream_order(). The row's position takes the place of that position's
// address. Returns whether the row exists, and `row_counts` does not leave it out.
template <LooksUp C>
FUSEJIT_DEVICE bool look_up(const Arguments& args, Row<C>& row) {
  if (row.number >= args.rows) return false;
  const auto is_wide = [&](Role role) { return (args.wide_indices & role_set(role)) != 0; };
  if constexpr (Has<C, Role::positions>) {
    u64& position = row.starts[kSlotOf<C, Role::positions>];
    position = load_index(position, is_wide(Role::positions));
  }
  if constexpr (Has<C, Role::row_counts>) {
    const bool wide = is_wide(Role::row_counts);
    const char* counts = matrix_of<C, Role::row_counts>(args).begin;
    const i64 batch = divide(row.number, args.batch_rows);
    const u64 count = load_index(reinterpret_cast<u64>(counts + batch * (wide ? 8 : 4)), wide);
    return row.number - batch * args.batch_rows.value < (wide ? static_cast<i64>(count) : static_cast<int>(count));
  }
  return true;
}

}  // namespace fusejit::kernels
