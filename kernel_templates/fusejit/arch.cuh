// What depends on the GPU architecture, but for the instructions in arch/, which only some kernels need. The tests swap
// these headers for CPU stand-ins.
#pragma once

#include <fusejit/basics.cuh>
#if __CUDA_ARCH__ < 900  // later targets have every conversion, and compile faster without it
#include <fusejit/soft_float.cuh>
#endif

// NVRTC is told that every function is for the device, and compiles faster than if each one said so.
#define FUSEJIT_DEVICE __forceinline__
// Without __grid_constant__, the compiler makes a copy of the struct and then has to remove it.
#define FUSEJIT_ARGUMENT const __grid_constant__
// `blocks` must fit on an SM, which caps the registers; 0 leaves that to the compiler.
#ifdef FUSEJIT_ALL_REGISTERS
#define FUSEJIT_KERNEL(threads, blocks) extern "C" __global__ __launch_bounds__(threads, 1) void
#else
#define FUSEJIT_KERNEL(threads, blocks) extern "C" __global__ __launch_bounds__(threads, blocks) void
#endif

#define FUSEJIT_NVRTC_VERSION (__CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__)

namespace fusejit::kernels::arch {

FUSEJIT_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
FUSEJIT_DEVICE int block_threads() { return static_cast<int>(blockDim.x); }
FUSEJIT_DEVICE u32 block_index() { return blockIdx.x; }
FUSEJIT_DEVICE u32 grid_blocks() { return gridDim.x; }

FUSEJIT_DEVICE char* shared_memory() {
  extern __shared__ __align__(32) char fusejit_shared[];
  return fusejit_shared;
}

// Global memory. Every load and store is volatile assembly, so none moves above wait_for_predecessor().

inline constexpr int kWidestAccess = __CUDA_ARCH__ >= 1000 && FUSEJIT_NVRTC_VERSION >= 1209 ? 32 : 16;

// No cache hint: on an H100, those for data that is read once cost 2 to 4%.
template <int Bytes>
FUSEJIT_DEVICE void load(u32* w, const void* from) {
  if constexpr (Bytes == 32) {
    asm volatile("ld.global.v8.b32 {%0,%1,%2,%3,%4,%5,%6,%7}, [%8];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]), "=r"(w[4]), "=r"(w[5]), "=r"(w[6]), "=r"(w[7])
                 : "l"(from)
                 : "memory");
  } else if constexpr (Bytes == 16) {
    asm volatile("ld.global.v4.b32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                 : "l"(from)
                 : "memory");
  } else if constexpr (Bytes == 8) {
    asm volatile("ld.global.v2.b32 {%0,%1}, [%2];" : "=r"(w[0]), "=r"(w[1]) : "l"(from) : "memory");
  } else if constexpr (Bytes == 4) {
    asm volatile("ld.global.b32 %0, [%1];" : "=r"(w[0]) : "l"(from) : "memory");
  } else if constexpr (Bytes == 2) {
    asm volatile("ld.global.u16 %0, [%1];" : "=r"(w[0]) : "l"(from) : "memory");
  } else {
    asm volatile("ld.global.u8 %0, [%1];" : "=r"(w[0]) : "l"(from) : "memory");
  }
}

template <int Bytes>
FUSEJIT_DEVICE void store(void* to, const u32* w) {
  if constexpr (Bytes == 32) {
    asm volatile("st.global.v8.b32 [%0], {%1,%2,%3,%4,%5,%6,%7,%8};" ::"l"(to), "r"(w[0]), "r"(w[1]), "r"(w[2]),
                 "r"(w[3]), "r"(w[4]), "r"(w[5]), "r"(w[6]), "r"(w[7])
                 : "memory");
  } else if constexpr (Bytes == 16) {
    asm volatile("st.global.v4.b32 [%0], {%1,%2,%3,%4};" ::"l"(to), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3])
                 : "memory");
  } else if constexpr (Bytes == 8) {
    asm volatile("st.global.v2.b32 [%0], {%1,%2};" ::"l"(to), "r"(w[0]), "r"(w[1]) : "memory");
  } else if constexpr (Bytes == 4) {
    asm volatile("st.global.b32 [%0], %1;" ::"l"(to), "r"(w[0]) : "memory");
  } else if constexpr (Bytes == 2) {
    asm volatile("st.global.u16 [%0], %1;" ::"l"(to), "r"(w[0]) : "memory");
  } else {
    asm volatile("st.global.u8 [%0], %1;" ::"l"(to), "r"(w[0]) : "memory");
  }
}

FUSEJIT_DEVICE void prefetch_to_l2(const void* from) { asm volatile("prefetch.global.L2 [%0];" ::"l"(from)); }

FUSEJIT_DEVICE u32 shared_address(const void* shared) { return static_cast<u32>(__cvta_generic_to_shared(shared)); }

// Starts a copy of 4, 8 or 16 bytes, which this thread may read after its next wait_for_copies().
template <int Bytes>
FUSEJIT_DEVICE void copy_to_shared(u32* shared, const void* from) {
#if __CUDA_ARCH__ >= 800
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(shared_address(shared)), "l"(from)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2;" ::"r"(shared_address(shared)), "l"(from),
                 "n"(Bytes)
                 : "memory");
  }
#else
  load<Bytes>(shared, from);
#endif
}

FUSEJIT_DEVICE void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Warps. All 32 lanes make each of these calls together.

// The intrinsics for floats go through integers, which takes longer to compile.
FUSEJIT_DEVICE float from_lane(float value, int lane) {
  float moved;
  asm volatile("shfl.sync.idx.b32 %0, %1, %2, 31, -1;" : "=f"(moved) : "f"(value), "r"(lane));
  return moved;
}
FUSEJIT_DEVICE float from_partner(float value, int mask) {
  float moved;
  asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(moved) : "f"(value), "r"(mask));
  return moved;
}
FUSEJIT_DEVICE double from_lane(double value, int lane) { return __shfl_sync(~0U, value, lane); }
FUSEJIT_DEVICE double from_partner(double value, int mask) { return __shfl_xor_sync(~0U, value, mask); }
FUSEJIT_DEVICE u32 shuffle_up(u32 word) { return __shfl_up_sync(~0U, word, 1); }
// The same, but the first lane gets the last one's. That takes one more register.
FUSEJIT_DEVICE u32 from_lane_below(u32 word) { return __shfl_sync(~0U, word, static_cast<int>(threadIdx.x) - 1); }
FUSEJIT_DEVICE u32 ballot(bool vote) { return __ballot_sync(~0U, vote); }

// Blocks, clusters and grids.

FUSEJIT_DEVICE void block_barrier() { __syncthreads(); }

#if __CUDA_ARCH__ >= 900
FUSEJIT_DEVICE void wait_for_predecessor() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
FUSEJIT_DEVICE void release_successor() { asm volatile("griddepcontrol.launch_dependents;"); }
#else
FUSEJIT_DEVICE void wait_for_predecessor() {}
FUSEJIT_DEVICE void release_successor() {}
#endif

// The blocks of a cluster write into each other's shared memory. All threads first call cluster_open() on
// some signals there. Each signal then serves one exchange: any sends, and a receive by all threads that
// waits for the bytes addressed to this block. Unlike a cluster barrier, that needs no memory fence.
#if __CUDA_ARCH__ >= 900
FUSEJIT_DEVICE u32 address_in_block(const void* shared, int rank) {
  u32 address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(shared)), "r"(rank));
  return address;
}

template <int Signals>
FUSEJIT_DEVICE void cluster_open(u64* signals) {
  if (thread_index() < Signals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(signals + thread_index())) : "memory");
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  __syncthreads();
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

FUSEJIT_DEVICE void cluster_send(void* shared, u32 word, u64* signal, int rank) {
#if FUSEJIT_NVRTC_VERSION >= 1201
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(
                   address_in_block(shared, rank)),
               "r"(word), "r"(address_in_block(signal, rank))
               : "memory");
#else
  asm volatile("st.shared::cluster.b32 [%0], %1;" ::"r"(address_in_block(shared, rank)), "r"(word) : "memory");
#endif
}

FUSEJIT_DEVICE void cluster_receive(u64* signal, int bytes) {
#if FUSEJIT_NVRTC_VERSION >= 1201
  if (thread_index() == 0) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(signal)), "r"(bytes)
                 : "memory");
  }
  u32 complete;
  do {
    asm volatile(
        "{.reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], 0; selp.b32 %0, 1, 0, p;}"
        : "=r"(complete)
        : "r"(shared_address(signal))
        : "memory");
  } while (complete == 0);
#else
  asm volatile("barrier.cluster.arrive.release.aligned; barrier.cluster.wait.acquire.aligned;" ::: "memory");
#endif
}
#else
// No launch has a cluster on these targets.
template <int Signals>
FUSEJIT_DEVICE void cluster_open(u64*) {}
FUSEJIT_DEVICE void cluster_send(void*, u32, u64*, int) {}
FUSEJIT_DEVICE void cluster_receive(u64*, int) {}
#endif

// Words of global memory through which blocks signal. One that polls a signal's value also sees all that was written
// before a fence that came before the signal.
FUSEJIT_DEVICE void fence() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }
FUSEJIT_DEVICE void set_signal(u32* word, u32 value) {
  asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(word), "r"(value) : "memory");
}
FUSEJIT_DEVICE void increment_signal(u32* word) {
  asm volatile("red.relaxed.gpu.global.add.u32 [%0], 1;" ::"l"(word) : "memory");
}
FUSEJIT_DEVICE u32 poll(const u32* word) {
  u32 seen;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(word) : "memory");
  return seen;
}

FUSEJIT_DEVICE void sleep_for(int cycles) {
  const i64 start = clock64();
  while (clock64() - start < cycles) __nanosleep(100);
}

// Brings a kernel's parameters into the constant cache, which would otherwise miss on each first use.
template <class Parameters>
FUSEJIT_DEVICE void prefetch_parameters(const Parameters& parameters) {
  constexpr int kLineWords = 16;
  const auto* words = reinterpret_cast<const u32*>(&parameters);
  u32 all = ~0U;
#pragma unroll
  for (int i = 0; i < sizeof(Parameters) / 4; i += kLineWords) all &= words[i + 1];
  if (all == ~0U) __nanosleep(0);  // harmless, and a use that the compiler cannot remove
}

// Bits and integers.

// CUDA's intrinsics for this are library functions, which take longer to compile.
template <class To, class From>
FUSEJIT_DEVICE To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

FUSEJIT_DEVICE u32 bits_of(float value) { return same_bits<u32>(value); }
FUSEJIT_DEVICE u64 bits_of(double value) { return same_bits<u64>(value); }
FUSEJIT_DEVICE float from_bits(u32 bits) { return same_bits<float>(bits); }
FUSEJIT_DEVICE double from_bits(u64 bits) { return same_bits<double>(bits); }

FUSEJIT_DEVICE int trailing_zeros(u32 word) { return __ffs(static_cast<int>(word)) - 1; }
FUSEJIT_DEVICE u32 multiply_high(u32 a, u32 b) { return __umulhi(a, b); }
FUSEJIT_DEVICE u64 multiply_high(u64 a, u64 b) { return __umul64hi(a, b); }
// The value, of whose bits the compiler then knows nothing.
FUSEJIT_DEVICE int opaque(int value) {
  asm("" : "+r"(value));
  return value;
}
// Opaque, because the compiler turns a choice between two array elements into a computed index.
FUSEJIT_DEVICE u32 select(bool first, u32 a, u32 b) {
  u32 chosen;
  asm("{.reg .pred p; setp.ne.b32 p, %3, 0; selp.b32 %0, %1, %2, p;}"
      : "=r"(chosen)
      : "r"(a), "r"(b), "r"(first ? 1 : 0));
  return chosen;
}
FUSEJIT_DEVICE u32 funnel_left(u32 low, u32 high, int bits) { return __funnelshift_l(low, high, bits); }
FUSEJIT_DEVICE u32 funnel_right(u32 low, u32 high, int bits) { return __funnelshift_r(low, high, bits); }

// Conversions. A pair has its first value in the low bits.

FUSEJIT_DEVICE float f16_to_float(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

FUSEJIT_DEVICE u32 f16_pair(float first, float second) {
  u32 pair;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
#else
  asm("{.reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
      : "=r"(pair)
      : "f"(first), "f"(second));
#endif
  return pair;
}

FUSEJIT_DEVICE u32 bf16_pair(float first, float second) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  return pair;
#else
  return soft_bf16(bits_of(first)) | soft_bf16(bits_of(second)) << 16;
#endif
}

// The fp8 pairs saturate. sm_89 has the instructions, but NVRTC 12.0 offers them from sm_90 on.
#if __CUDA_ARCH__ >= 900 || (__CUDA_ARCH__ >= 890 && FUSEJIT_NVRTC_VERSION >= 1201)
FUSEJIT_DEVICE u32 e4m3_pair(float first, float second) {
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(first), "f"(second));
  return pair;
}
FUSEJIT_DEVICE u32 e5m2_pair(float first, float second) {
  u16 pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(first), "f"(second));
  return pair;
}
#else
FUSEJIT_DEVICE u32 e4m3_pair(float first, float second) {
  return soft_e4m3(bits_of(first)) | soft_e4m3(bits_of(second)) << 8;
}
FUSEJIT_DEVICE u32 e5m2_pair(float first, float second) {
  return soft_e5m2(bits_of(first)) | soft_e5m2(bits_of(second)) << 8;
}
#endif

// The host defines this from sm_100 on, where it also gives the target the suffix that the instruction needs.
#ifdef FUSEJIT_HAS_E2M1
FUSEJIT_DEVICE u32 e2m1_pair(float first, float second) {
  u32 pair;
  asm("{.reg .b8 b; cvt.rn.satfinite.e2m1x2.f32 b, %2, %1; cvt.u32.u8 %0, b;}" : "=r"(pair) : "f"(first), "f"(second));
  return pair;
}
#endif

// Rounds to nearest even and saturates; NaN gives 0.
FUSEJIT_DEVICE u32 int8_pair(float first, float second) {
  u32 pair;
  asm("cvt.pack.sat.s8.s32.b32 %0, %2, %1, 0;" : "=r"(pair) : "r"(__float2int_rn(first)), "r"(__float2int_rn(second)));
  return pair;
}

// Arithmetic. The float approximations are good to two units in the last place.

// NaN stays NaN.
template <class Real>
FUSEJIT_DEVICE Real clamp(Real value, Real low, Real high) {
#if __CUDA_ARCH__ >= 800
  if constexpr (Same<Real, float>) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(low));
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(high));
    return value;
  }
#endif
  return lesser(greater(value, low), high);
}

// To 0...1, where NaN gives 0. It costs nothing after an addition.
FUSEJIT_DEVICE float saturate(float value) { return __saturatef(value); }

// The larger of `peak` and |value|, or NaN if either is. `peak` has no sign bit, nor has the result.
template <class Real>
FUSEJIT_DEVICE Real larger_magnitude(Real peak, Real value) {
#if __CUDA_ARCH__ >= 800
  if constexpr (Same<Real, float>) {
    float larger;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(peak), "f"(fabs(value)));
    return larger;
  }
#endif
  // Without their signs, numbers have the order of their bits, and a NaN's bits come after infinity's.
  return from_bits(greater(bits_of(peak), bits_of(value) << 1 >> 1));
}

FUSEJIT_DEVICE float power_of_two(float exponent) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(exponent));
  return result;
}
FUSEJIT_DEVICE float reciprocal(float value) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}
FUSEJIT_DEVICE float reciprocal_root(float value) {
  float result;
  asm("rsqrt.approx.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}
FUSEJIT_DEVICE double power_of_two(double exponent) { return exp2(exponent); }
FUSEJIT_DEVICE double reciprocal(double value) { return 1.0 / value; }
FUSEJIT_DEVICE double reciprocal_root(double value) { return rsqrt(value); }

}  // namespace fusejit::kernels::arch
