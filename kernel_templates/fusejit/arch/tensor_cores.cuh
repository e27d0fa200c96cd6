// The instructions for products of small matrices. As with arch.cuh, the tests swap this header for a CPU stand-in.
//
// All 32 lanes make each call together. Lane 4g + t holds the values (g, 2t) and (g, 2t + 1) of an 8 x 8 matrix: in one
// word if they have 16 bits, and otherwise in two floats.
#pragma once

#include <fusejit/arch.cuh>
#include <fusejit/common/formats.cuh>

namespace fusejit::kernels::arch {

// f32 is left out, since the tensor cores would round it to 11 bits.
template <class T>
concept TensorCoreType = Same<T, f16> || (Same<T, bf16> && __CUDA_ARCH__ >= 800);

// Loads four matrices from shared memory. Lane 8m + r gives the address of row r of matrix m.
template <bool Transposes>
FUSEJIT_DEVICE Array<u32, 4> load_matrices(const char* row) {
  Array<u32, 4> m;
  if constexpr (Transposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(m.items[0]), "=r"(m.items[1]), "=r"(m.items[2]), "=r"(m.items[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(m.items[0]), "=r"(m.items[1]), "=r"(m.items[2]), "=r"(m.items[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
  return m;
}

FUSEJIT_DEVICE u32 transposed(u32 matrix) {
  u32 result;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(matrix));
  return result;
}

FUSEJIT_DEVICE float bf16_of(u32 pair, int i) { return from_bits(i == 0 ? pair << 16 : pair & 0xffff0000U); }

// multiply_add() where bf16 is no TensorCoreType.
FUSEJIT_DEVICE void multiply_add_by_shuffles(float* c, const Array<u32, 4>& a, u32 b0, u32 b1) {
  const int lane = thread_index() % kWarp;
#pragma unroll 1
  for (int t = 0; t < 4; ++t) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const u32 left = __shfl_sync(~0U, a[i / 2], lane / 4 * 4 + t);
      const u32 right = __shfl_sync(~0U, i < 4 ? b0 : b1, (lane % 4 * 2 + i % 2) * 4 + t);
      c[i % 4] = fma(bf16_of(left, 1), bf16_of(right, 1), fma(bf16_of(left, 0), bf16_of(right, 0), c[i % 4]));
    }
  }
}

// c[0, 1] += a[0] b0' + a[2] b1', and c[2, 3] += a[1] b0' + a[3] b1', where ' transposes.
template <class T>
FUSEJIT_DEVICE void multiply_add(float* c, const Array<u32, 4>& a, u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
#define FUSEJIT_MULTIPLY_ADD(type)                                          \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
               ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])             \
               : "r"(a.items[0]), "r"(a.items[1]), "r"(a.items[2]), "r"(a.items[3]), "r"(b0), "r"(b1))
  if constexpr (Same<T, f16>) {
    FUSEJIT_MULTIPLY_ADD("f16");
  } else {
    FUSEJIT_MULTIPLY_ADD("bf16");
  }
#undef FUSEJIT_MULTIPLY_ADD
#else
  if constexpr (!TensorCoreType<T>) return multiply_add_by_shuffles(c, a, b0, b1);
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%8}, {%0,%1,%2,%3};"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%6,%7}, {%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.items[0]), "r"(a.items[1]), "r"(a.items[2]), "r"(a.items[3]), "r"(b0), "r"(b1));
#endif
}

// The rest widens operands, and each lane does so alone.

// Each hex digit of `choice` makes a byte. From 0 to 7 it picks one of `low`'s and then `high`'s, and with 8 more it
// gives that byte's top bit eight times.
FUSEJIT_DEVICE u32 pick_bytes(u32 low, u32 high, u32 choice) {
  u32 picked;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "r"(choice));
  return picked;
}

// As an operand of pair_fma(), this takes no instruction.
FUSEJIT_DEVICE u32 pair_of(u16 both) {
  u32 pair;
  asm("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(both));
  return pair;
}

// a * b + c on pairs of T, subnormal ones included, where the result needs no rounding.
template <class T>
FUSEJIT_DEVICE u32 pair_fma(u32 a, u32 b, u32 c) {
  u32 pair;
  if constexpr (Same<T, f16>) {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
  } else if constexpr (TensorCoreType<T>) {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
  } else {
    const auto half = [&](int i) { return bits_of(fma(bf16_of(a, i), bf16_of(b, i), bf16_of(c, i))); };
    pair = pick_bytes(half(0), half(1), 0x7632);
  }
  return pair;
}

// Two fp8_e4m3 codes as a pair of f16, where that is one instruction. NVRTC 12.0 offers it from sm_90 on.
inline constexpr bool kWidensE4m3 = __CUDA_ARCH__ >= 900 || (__CUDA_ARCH__ >= 890 && FUSEJIT_NVRTC_VERSION >= 1201);

FUSEJIT_DEVICE u32 widen_e4m3_pair(u16 codes) {
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(codes));
  return pair;
}

}  // namespace fusejit::kernels::arch
