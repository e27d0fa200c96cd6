// Where and how a thread reaches its pack in each tensor, and the stores there.
#pragma once

#include <fusejit/shifted_access.cuh>
#include <fusejit/stages/place.cuh>

namespace fusejit::kernels {

// These are concepts because NVRTC makes a global of each constant for each role, which slows loading.

template <Role R, Role... Roles>
concept OneOf = (role_set(Roles...) & role_set(R)) != 0;

template <Role R>
concept OneRow = OneOf<R, Role::weight, Role::bias, Role::input_bias>;

// Among rows or pixels.
template <class C, Role R>
concept Shared = OneRow<R> || OneOf<R, Role::x_gate, Role::mod_scale, Role::mod_shift> ||
                 (R == Role::residual && C::kResidualPerChannel);

// One value serves a whole pack, unless the pack spans channels.
template <class C, Role R>
concept OneValue = Shared<C, R> && C::kView == View::channels_first;

template <class C, Role R>
concept SpansChannels = Shared<C, R> && (C::kView == View::short_lines || C::kMayFold);

template <class C, Role R>
concept Staged = C::kStaged && !Shared<C, R>;

template <class C, Role R>
concept Direct = C::kAligned || OneValue<C, R>;

// Parameters start at a tensor's start, and WideRowWalk cuts a channels-first group's packs to be aligned.
template <class C, Role R>
concept SeldomMisaligned = OneRow<R> || (C::kView == View::channels_first && !kStridedAxis<C>);

template <class C, Role R>
concept ShiftsStores = !Direct<C, R> && !C::kWhole && !C::kStaged;

template <class C, Role R>
concept ShiftsLoads = ShiftsStores<C, R> && !SeldomMisaligned<C, R>;

template <class C, Role R>
struct Operand {
  using T = Choose<OneOf<R, Role::weight, Role::bias>, typename C::Param,
                   Choose<OneOf<R, Role::residual, Role::residual_out>, typename C::Residual,
                          Choose<R == Role::y, typename C::Y, typename C::X>>>;

  FUSEJIT_DEVICE static int column_stride(const Arguments& args) {
    return C::kInterleaved && !Shared<C, R> ? static_cast<int>(args.team.line_length.value) : 1;
  }

  FUSEJIT_DEVICE static char* address(const Arguments& args, const Place<C>& place, int half = 0) {
    constexpr i64 kSize = sizeof(T);
    constexpr bool kByChannel = C::kView != View::trailing && Shared<C, R>;
    if constexpr (Staged<C, R>) {
      const i64 column = (place.column + half * C::kWidth) * column_stride(args);
      return arch::shared_memory() + static_cast<int>(place.row.starts[kSlotOf<C, R>] + column * kSize);
    }
    u64 row = 0;
    if constexpr (C::kView == View::trailing && !OneRow<R>) {
      row = place.row.starts[kSlotOf<C, R>];
    } else {
      const Matrix& matrix = args.matrices.items[static_cast<int>(R)];
      row = reinterpret_cast<u64>(matrix.begin);
      if constexpr (kByChannel && !OneRow<R>) row += place.row.number * matrix.byte_strides[0];
    }
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<char*>(row + (kByChannel ? place.channel : place.column + half * args.columns) * kSize);
  }
};

// The whole warp calls this together.
template <class C, Role R, class T>
FUSEJIT_DEVICE void store(const Arguments& args, const Place<C>& place, const Pack<T, C::kPack>& pack, int half = 0) {
  using O = Operand<C, R>;
  char* to = O::address(args, place, half);
  if constexpr (C::kStaged) {
    const auto exists = [&](int i) { return i < place.count; };
    store_elements<Memory::shared>(to, pack, exists, C::kThreads * O::column_stride(args));
  } else if constexpr (ShiftsStores<C, R>) {
    if (SeldomMisaligned<C, R> && arch::ballot(place.count != C::kPack || misalignment<T, C::kPack>(to) != 0) == 0) {
      store_chunks(to, pack);
    } else {
      store_shifted(to, pack, place.count, place.follows);
    }
  } else if constexpr (Direct<C, R>) {
    if (place.count != 0) store_aligned(to, pack);
  } else if (place.count != 0) {
    store_if_aligned(to, pack);
  }
}

template <Role R>
FUSEJIT_DEVICE char* vector(const Arguments& args) {
  return args.vectors[static_cast<int>(R) - kMatrixRoles];
}

// Writes one statistic or scale, if the op has that tensor.
template <class C, Role R, class T, class Value>
FUSEJIT_DEVICE void store_item(const Arguments& args, i64 index, Value value) {
  if constexpr (Has<C, R>) store_aligned(vector<R>(args) + index * static_cast<i64>(sizeof(T)), narrow<T, 1>(&value));
}

}  // namespace fusejit::kernels
