// Causal attention over a paged cache, written to be read and not to be fast. Launch a grid of tokens by Heads, with
// one warp in a block.
//
//   attended, queries     [tokens, Heads, HeadDim]
//   k_cache, v_cache      [pages, PageSize, KvHeads, HeadDim], which hold the tokens' own keys and values already
//   sequences, positions  [tokens]: a token sees its sequence up to its own position
//   page_table            [sequences, pages_per_sequence]
#include <fusejit/device.cuh>

template <class T, int Heads, int KvHeads, int HeadDim, int PageSize>
__global__ void __launch_bounds__(32)
    attention(T* attended, const T* queries, const T* k_cache, const T* v_cache, const int* sequences,
              const int* positions, const int* page_table, int pages_per_sequence) {
  using Real = fusejit::Real<T>;
  constexpr int kPack = HeadDim / 32;
  static_assert(HeadDim % 32 == 0, "every thread holds an equal share of a head");
  static_assert(Heads % KvHeads == 0, "every key head serves the same number of query heads");
  const long long token = blockIdx.x;
  const int head = static_cast<int>(blockIdx.y);
  const int kv_head = head / (Heads / KvHeads);
  const int within_head = static_cast<int>(threadIdx.x) * kPack;
  const long long own = (token * Heads + head) * HeadDim + within_head;

  fusejit::wait_for_predecessor();
  const fusejit::Pack<T, kPack> query = fusejit::load<kPack>(queries + own);
  const int* pages = page_table + sequences[token] * pages_per_sequence;
  const int last = positions[token];

  // The softmax takes one pass: the sums are kept relative to the largest score so far, and shrink when it rises.
  Real largest = 0;
  Real total = 0;
  fusejit::Pack<T, kPack> sum{};
  for (int position = 0; position <= last; ++position) {
    const long long slot = static_cast<long long>(pages[position / PageSize]) * PageSize + position % PageSize;
    const long long cached = (slot * KvHeads + kv_head) * HeadDim + within_head;
    const fusejit::Pack<T, kPack> key = fusejit::load<kPack>(k_cache + cached);
    const fusejit::Pack<T, kPack> value = fusejit::load<kPack>(v_cache + cached);

    Real dot = 0;
    for (int i = 0; i < kPack; ++i) dot += query[i] * key[i];
    const Real score = fusejit::warp_sum(dot) / sqrt(Real{HeadDim});

    const Real previous = position == 0 ? score : largest;
    largest = fmax(previous, score);
    const Real shrink = exp(previous - largest);
    const Real weight = exp(score - largest);
    total = total * shrink + weight;
    for (int i = 0; i < kPack; ++i) sum[i] = sum[i] * shrink + weight * value[i];
  }

  for (int i = 0; i < kPack; ++i) sum[i] /= total;
  fusejit::store(attended + own, sum);
}
