// Where a thread's pack lies on each of kRank axes, and in each tensor.
#pragma once

#include <fusejit/access/place.cuh>
#include <fusejit/ops/pointwise/arguments.cuh>

namespace fusejit::kernels {

template <class C>
struct MapPassed : StridedTensors<count_of(C::kTensors)>, MapArguments, Numbers<C::kNumbers> {};

template <Role R, class C>
FUSEJIT_DEVICE const Strided& strided(const MapPassed<C>& args) {
  constexpr int kIndex = position_in(C::kTensors, R);
  return args.tensors.items[kIndex];
}

template <class C>
class Position {
  static constexpr int kLast = C::kRank - 1;

 public:
  FUSEJIT_DEVICE explicit Position(const MapArguments& args) : step_(C::kAligned ? 1 : args.step) {
    const i64 thread = i64{arch::block_index()} * C::kBlock + arch::thread_index();
    if (args.threads <= i64{1} << 31) {
      locate(args, static_cast<u32>(thread));
    } else {
      locate(args, thread);
    }
    exists = exists && thread < args.threads;
    if (step_ == 1) indices_[kLast] *= C::kPack;
    width_ = args.sizes[kLast];
#pragma unroll
    for (int i = 0; i < C::kPack; ++i) lines_[i] = C::kAligned ? 0 : divide(index(kLast, i), args.line);
  }

  // Of the pack's element i.
  [[nodiscard]] FUSEJIT_DEVICE u32 index(int axis, int i) const {
    return indices_[axis] + (axis == kLast ? i * step_ : 0);
  }
  [[nodiscard]] FUSEJIT_DEVICE bool has(int i) const { return C::kAligned || index(kLast, i) < width_; }

  // Of the pack's first element, if the tensor has no gaps between lines. Its axes from `first` on are those of x.
  [[nodiscard]] FUSEJIT_DEVICE char* address_in(const Strided& tensor, int first = 0) const {
    i64 offset = 0;
#pragma unroll
    for (int axis = 0; axis < C::kRank; ++axis) offset += indices_[axis] * tensor.byte_strides[first + axis];
    return tensor.begin + offset;
  }

  // In bytes, from that address to the pack's element i.
  [[nodiscard]] FUSEJIT_DEVICE i64 distance_in(const Strided& tensor, int i, int first = 0) const {
    return i * (step_ * tensor.byte_strides[first + kLast]) + lines_[i] * tensor.line_gap;
  }

  [[nodiscard]] FUSEJIT_DEVICE bool is_one_access(const Strided& tensor) const {
    return C::kAligned || (tensor.is_packed && has(C::kPack - 1));
  }

  bool exists = true;

 private:
  template <class Count>
  FUSEJIT_DEVICE void locate(const MapArguments& args, Count thread) {
    const int tile_log2 = C::kAligned ? 0 : args.tile_log2;
    Count rest = thread >> tile_log2;
#pragma unroll
    for (int axis = kLast; axis >= 0; --axis) {
      const Count outer = axis == 0 ? 0 : divide(rest, args.counts[axis]);
      indices_[axis] = static_cast<u32>(rest) - static_cast<u32>(outer) * static_cast<u32>(args.counts[axis].value);
      rest = outer;
      if (C::kAligned || axis == kLast) continue;
      // A branch on the axis would let the compiler index the array at run time, and so put it on the stack.
      const int bits = axis == args.tile_axis ? tile_log2 : 0;
      indices_[axis] = indices_[axis] << bits | (static_cast<u32>(thread) & ((1U << bits) - 1));
      exists = exists && indices_[axis] < args.sizes[axis];
    }
  }

  Array<u32, C::kRank> indices_;
  Array<u32, C::kPack> lines_;  // of each element
  u32 step_;
  u32 width_;
};

}  // namespace fusejit::kernels
