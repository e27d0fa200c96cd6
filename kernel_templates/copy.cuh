// The plain copy that `fusejit bench` measures ops against.
#pragma once

__global__ void copy(uint4* to, const uint4* from, long long packs) {
  const long long i = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < packs) to[i] = from[i];
}
