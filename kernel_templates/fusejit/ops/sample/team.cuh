// The blocks that share a row: which packs each thread has, and how the members exchange words.
#pragma once

#include <fusejit/access/place.cuh>
#include <fusejit/arch/counting.cuh>
#include <fusejit/lanes.cuh>
#include <fusejit/ops/sample/arguments.cuh>

namespace fusejit::kernels::sample {

FUSEJIT_DEVICE Memory& memory() { return *reinterpret_cast<Memory*>(arch::shared_memory()); }
FUSEJIT_DEVICE PeakMemory& peak_memory() { return *reinterpret_cast<PeakMemory*>(arch::shared_memory()); }

FUSEJIT_DEVICE int warp_index() { return arch::thread_index() / kWarp; }
FUSEJIT_DEVICE int block_warps() { return arch::block_threads() / kWarp; }

// Calls `work(i)` for each i below `count`, in one of the block's threads.
FUSEJIT_DEVICE void share_out(int count, const auto& work) {
#pragma unroll 1
  for (int i = arch::thread_index(); i < count; i += arch::block_threads()) work(i);
}

class Team {
 public:
  FUSEJIT_DEVICE explicit Team(const SampleArguments& args)
      : args_(args), row_(arch::kHasClusters ? divide(arch::block_index(), args.members) : arch::block_index()) {}

  [[nodiscard]] FUSEJIT_DEVICE int members() const {
    return arch::kHasClusters ? static_cast<int>(args_.members.value) : 1;
  }
  [[nodiscard]] FUSEJIT_DEVICE int rank() const { return static_cast<int>(arch::block_index() - row_ * members()); }

  // The members take a warp's worth of packs in turn, since a vocabulary's likely tokens tend to lie together.
  [[nodiscard]] FUSEJIT_DEVICE int first_pack(int thread) const {
    return (thread / kWarp * members() + rank()) * kWarp + thread % kWarp;
  }
  [[nodiscard]] FUSEJIT_DEVICE int pack_step() const { return members() * arch::block_threads(); }

  // Where a tensor has the team's row.
  [[nodiscard]] FUSEJIT_DEVICE char* row_in(const Matrix& matrix) const {
    u32 index = row_;
    i64 offset = index * matrix.byte_strides[0];
#pragma unroll
    for (int axis = 1; axis < kLeadingAxes; ++axis) {
      if (axis > int{args_.leading_divisions}) break;
      index = divide(index, args_.leading_sizes[axis - 1]);
      offset += index * matrix.byte_strides[axis];
    }
    return matrix.begin + offset;
  }

  FUSEJIT_DEVICE void write_token(int token) const {
    const u32 words[]{static_cast<u32>(token), 0};
    arch::store<8>(row_in(args_.y), words);
  }

  // Comes before any exchange, and is a barrier.
  FUSEJIT_DEVICE void open() const {
    if (members() == 1) return arch::block_barrier();
    arch::cluster_open<kExchanges>(peak_memory().signals.items);
  }

  // An exchange is any sends, and then a receive by every thread of every member, of the bytes that were sent to it.
  template <class T>
  FUSEJIT_DEVICE void send(T& to, T value, int member) const {
    if (members() == 1) {
      to = value;
      return;
    }
    arch::cluster_send_words(&to, arch::same_bits<Array<u32, sizeof(T) / 4>>(value), signal(), member);
  }

  template <class T>
  FUSEJIT_DEVICE void receive(int count) {
    if (members() == 1) return arch::block_barrier();
    arch::cluster_receive(signal(), count * static_cast<int>(sizeof(T)));
    ++exchanges_;
  }

  // An exchange after which each member has every member's value in `values`. The first warp's value counts.
  template <class T>
  FUSEJIT_DEVICE void gather(Array<T, kMostMembers>& values, T value) {
    if (arch::thread_index() < members()) send(values[rank()], value, arch::thread_index());
    receive<T>(members());
  }

 private:
  [[nodiscard]] FUSEJIT_DEVICE u64* signal() const { return &peak_memory().signals[exchanges_]; }

  const SampleArguments& args_;
  u32 row_;
  int exchanges_ = 0;
};

}  // namespace fusejit::kernels::sample
