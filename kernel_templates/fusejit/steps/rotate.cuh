// Each pair (a, b) becomes (a * cos - b * sin, b * cos + a * sin).
#pragma once

#include <fusejit/access/rotary.cuh>
#include <fusejit/steps/step.cuh>

namespace fusejit::kernels {

template <class C>
FUSEJIT_DEVICE bool has_angles([[maybe_unused]] const Arguments& args, [[maybe_unused]] const Row<C>& row) {
  if constexpr (Has<C, Role::positions>) return row.starts[kSlotOf<C, Role::positions>] < args.angles.positions;
  return true;
}

// Issues the load of a pack's cosines or sines, in the place of load.cuh's function.
template <class C, Role R>
  requires Among<R, kAngleRoles>
FUSEJIT_DEVICE void load(const Arguments& args, const Place<C>& place, Pending<C, R>& pending) {
  constexpr int kTable = R == Role::cos ? 0 : 1;
  const AngleTables& tables = args.angles;
  const auto column = static_cast<u32>(place.column);
  if (place.count == 0 || !C::Rope::turns(column) || !has_angles(args, place.row)) return;
  u64 row = place.row.starts[kSlotOf<C, R>];
  if constexpr (Has<C, Role::positions>) {
    row += static_cast<u32>(place.row.starts[kSlotOf<C, Role::positions>]) * tables.position_strides.items[kTable];
  }
  pending.halves[0] = load_angles<TypeOf<C, R>, C::kAngles, C::kAligned>(row, C::Rope::angle_of(column),
                                                                         tables.entry_strides.items[kTable]);
}

template <class C>
struct Rotate : PackStep {
  static constexpr Roles tensors() { return role_set(Role::cos, Role::sin, Role::positions); }
  // Values that pass through keep their grain.
  static constexpr Grain grain(Grain before) { return C::Rope::passes_some() ? before : Grain::fine; }

  FUSEJIT_DEVICE static Outputs<C> apply(const auto& at, const auto& in) {
    using Rope = typename C::Rope;
    const Outputs<C> values = evaluated<C>(in);
    const auto column = static_cast<u32>(at.place.column);
    Outputs<C> results;
#pragma unroll
    for (int i = 0; i < C::kPack; ++i) {
      const int angle = i * C::kAngles / C::kPack;
      const Real<C> result =
          turned(values[i], across(values, i, column), input<Role::cos>(at, angle), input<Role::sin>(at, angle));
      results[i] = Rope::turns(column) ? result : values[i];
      if (!has_angles(at.args, at.place.row)) results[i] = lost_value();
    }
    return results;
  }

 private:
  // As turned() takes it.
  FUSEJIT_DEVICE static Real<C> across(const Outputs<C>& values, int i, [[maybe_unused]] u32 column) {
    using Rope = typename C::Rope;
    if constexpr (Rope::has_pairs_in_pack()) {
      return i % 2 == 0 ? -values[i + 1] : values[i - 1];
    } else {
      constexpr int kLanes = C::kReordered ? 1 : Rope::distance() / C::kPack;
      const bool second = Rope::is_second(column);
      const Real<C> other = from_lane(values[i], (lane_index() + (second ? -kLanes : kLanes)) & (kWarp - 1));
      return second ? other : -other;
    }
  }
};

}  // namespace fusejit::kernels
