// The header that users' kernel templates may include. Only the names directly in `fusejit` are public.
#pragma once

#include <fusejit/lanes.cuh>
#include <fusejit/pack.cuh>

namespace fusejit {

// What a template's type parameters are set to.
#define FUSEJIT_ROW(dtype, ...) using kernels::dtype;
FUSEJIT_FORMATS(FUSEJIT_ROW)
#undef FUSEJIT_ROW

// The type to compute in: double for f64, otherwise float.
template <class T>
using Real = kernels::RealOf<T>;

// N adjacent elements of type T, widened to Real<T>. N is a power of two.
template <class T, int N>
using Pack = kernels::Array<Real<T>, N>;

// `from` is global memory, aligned to the N elements. T is f16, bf16, f32 or f64.
template <int N, class T>
FUSEJIT_DEVICE Pack<T, N> load(const T* from) {
  const auto raw = kernels::load_aligned<T, N>(from);
  Pack<T, N> values;
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = kernels::element(raw, i);
  return values;
}

// Rounds to nearest even; int8 and fp8 saturate. `to` is global memory, aligned to the N elements.
template <class T, class R, int N>
FUSEJIT_DEVICE void store(T* to, const kernels::Array<R, N>& values) {
  kernels::store_aligned(to, kernels::narrow<T, N>(values.items));
}

template <class T>
FUSEJIT_DEVICE Real<T> to_real(T value) {
  if constexpr (sizeof(T) == 2) {
    return kernels::element(kernels::Pack<T, 1>{{value.bits}}, 0);
  } else {
    return value;
  }
}

template <class T>
FUSEJIT_DEVICE T from_real(Real<T> value) {
  if constexpr (sizeof(T) >= 4) {
    return value;
  } else if constexpr (kernels::Same<T, int8>) {
    return static_cast<int8>(kernels::narrow_pair<T>(value, value));
  } else {
    return {static_cast<decltype(T::bits)>(kernels::narrow_pair<T>(value, value))};
  }
}

// Reductions of a float or a double. Every thread of the warp or block calls them, and gets the same
// bits back. Blocks are one-dimensional, and a whole number of warps. The maxima ignore NaN.
template <class R>
FUSEJIT_DEVICE R warp_sum(R value) {
  return kernels::sum_of_lanes(value, kernels::kWarp);
}

template <class R>
FUSEJIT_DEVICE R warp_max(R value) {
  return kernels::butterfly(value, kernels::kWarp,
                            [](R mine, int mask) { return fmax(mine, kernels::from_partner(mine, mask)); });
}

namespace kernels {

// Gives lane i the value of warp i, or `spare` if the block has no such warp.
template <class R>
FUSEJIT_DEVICE R warps_as_lanes(R value, R spare) {
  __shared__ R slots[kWarp];
  arch::block_barrier();
  if (lane_index() == 0) slots[arch::thread_index() / kWarp] = value;
  arch::block_barrier();
  return lane_index() < arch::block_threads() / kWarp ? slots[lane_index()] : spare;
}

}  // namespace kernels

template <class R>
FUSEJIT_DEVICE R block_sum(R value) {
  return warp_sum(kernels::warps_as_lanes(warp_sum(value), R{0}));
}

template <class R>
FUSEJIT_DEVICE R block_max(R value) {
  return warp_max(kernels::warps_as_lanes(warp_max(value), value));
}

// A kernel launched with `pdl` calls this before its first access to global memory.
FUSEJIT_DEVICE void wait_for_predecessor() {
  kernels::arch::wait_for_predecessor();
  kernels::arch::release_successor();
}

}  // namespace fusejit
