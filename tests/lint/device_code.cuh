// Lets clang-tidy read the device code that no host build includes, by declaring what NVRTC has built in.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,misc-use-internal-linkage)
#include <__clang_cuda_builtin_vars.h>

#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __grid_constant__ __attribute__((grid_constant))
#define __forceinline__ __device__ inline  // NVRTC is told that every function is for the device
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))
#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 0

struct uint4 {
  unsigned x, y, z, w;
};
__device__ unsigned long __cvta_generic_to_shared(const void*);
__device__ double __shfl_sync(unsigned, double, int);
__device__ unsigned __shfl_sync(unsigned, unsigned, int);
__device__ unsigned __shfl_up_sync(unsigned, unsigned, int);
__device__ double __shfl_xor_sync(unsigned, double, int);
__device__ unsigned __ballot_sync(unsigned, bool);
__device__ long long clock64();
__device__ void __nanosleep(unsigned);
__device__ void __syncwarp();
__device__ int __ffs(int);
__device__ unsigned __umulhi(unsigned, unsigned);
__device__ unsigned long long __umul64hi(unsigned long long, unsigned long long);
__device__ unsigned __funnelshift_l(unsigned, unsigned, int);
__device__ unsigned __funnelshift_r(unsigned, unsigned, int);
__device__ int __float2int_rn(float);
__device__ float __saturatef(float);
__device__ double rsqrt(double);
__device__ double exp2(double);
__device__ float fma(float, float, float);
__device__ double fabs(double);
__device__ void* memcpy(void*, const void*, unsigned long);
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,misc-use-internal-linkage)

#include <fusejit/arch/counting.cuh>
#include <fusejit/arch/streaming.cuh>
#include <fusejit/arch/tensor_cores.cuh>

#include "copy.cuh"
#include "examples/softmax/softmax.cuh"
