// y = softmax(x * scale) over rows of Width values. Launch one block of Threads threads for each row.
#include <fusejit/device.cuh>

template <class T, int Width, int Threads>
__global__ void __launch_bounds__(Threads) softmax(T* y, const T* x, float scale) {
  using Real = fusejit::Real<T>;
  constexpr int kPack = 16 / sizeof(T);
  constexpr int kStep = Threads * kPack;
  static_assert(Width % kStep == 0, "every thread takes the same number of whole packs");
  const long long first = static_cast<long long>(blockIdx.x) * Width + threadIdx.x * kPack;

  fusejit::wait_for_predecessor();
  fusejit::Pack<T, kPack> packs[Width / kStep];
  for (int k = 0; k < Width / kStep; ++k) packs[k] = fusejit::load<kPack>(x + first + k * kStep);

  Real largest = packs[0][0] * scale;
  for (auto& pack : packs) {
    for (int i = 0; i < kPack; ++i) largest = fmax(largest, pack[i] *= scale);
  }
  largest = fusejit::block_max(largest);

  Real total = 0;
  for (auto& pack : packs) {
    for (int i = 0; i < kPack; ++i) total += pack[i] = exp(pack[i] - largest);
  }
  const Real factor = 1 / fusejit::block_sum(total);

  for (int k = 0; k < Width / kStep; ++k) {
    for (int i = 0; i < kPack; ++i) packs[k][i] *= factor;
    fusejit::store(y + first + k * kStep, packs[k]);
  }
}
