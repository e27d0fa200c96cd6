// An op's latest layouts: the dtypes, shapes and strides of all of a launch's tensors. A launch that repeats one has
// passed most checks already, and gets the same grid and arguments but for its addresses and scalars.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <vector>

#include "runtime/dispatch/checks.hpp"

namespace fusejit::detail {

// By role: the bits that are zero in the addresses and strides that suit the aligned variants.
using AlignmentMasks = std::array<std::uint8_t, kRoles>;

// Slots that each hold a layout, and are reused in turn. No call waits or allocates: a slot that is being written is
// not found, and one that is in use is not written.
class LayoutSlots {
 public:
  static constexpr std::size_t kMost = 16;
  static constexpr int kNone = -1;

  LayoutSlots(RoleSet roles, std::size_t slots);

  [[nodiscard]] std::size_t size() const { return slots_; }

  // The slot with this layout, if the addresses are aligned too, and then sets the spans. Call release() afterwards.
  int find(const OperandList& operands, const AlignmentMasks& masks, Spans& spans);
  void release(int slot) { users_[slot].fetch_sub(1, std::memory_order_release); }

  // Puts a checked layout in the oldest slot, unless a tensor is empty. Call publish() afterwards.
  int replace(const OperandList& operands, const Spans& spans);
  void publish(int slot) { users_[slot].fetch_sub(kWriter, std::memory_order_release); }

 private:
  static constexpr int kWriter = -(1 << 30);  // added to a slot's users, it keeps them negative

  bool matches(const std::int64_t* words, const OperandList& operands, const AlignmentMasks& masks, Spans& spans) const;

  RoleSet roles_;
  std::size_t slots_;
  std::size_t slot_words_;
  std::vector<std::int64_t> words_;  // for each slot and tensor: its dtype and ranks, bytes, sizes and strides
  std::array<std::atomic<std::uint32_t>, kMost> tags_{};  // from x's shape, to skip most slots; 0 in an unused one
  std::array<std::atomic<int>, kMost> users_{};
  std::atomic<std::size_t> replaced_ = 0;
};

}  // namespace fusejit::detail
