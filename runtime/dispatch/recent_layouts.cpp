#include "runtime/dispatch/recent_layouts.hpp"

#include <algorithm>
#include <utility>

namespace fusejit::detail {
namespace {

constexpr std::size_t kMostTensorWords = 2 + 2 * Dims::kMaxRank;

std::uint32_t tag_of(const Dims& shape) {
  std::uint32_t tag = 0;
  for (const std::int64_t size : shape) tag = tag * 8191 + static_cast<std::uint32_t>(size);
  return 2 * tag + 1;
}

std::int64_t dtype_and_ranks(const Tensor& tensor) {
  return static_cast<int>(tensor.dtype) << 16 | tensor.shape.rank() << 8 | tensor.strides.rank();
}

}  // namespace

LayoutSlots::LayoutSlots(RoleSet roles, std::size_t slots)
    : roles_(roles), slots_(slots), slot_words_(roles.count() * kMostTensorWords), words_(slots * slot_words_) {}

bool LayoutSlots::matches(const std::int64_t* words, const OperandList& operands, const AlignmentMasks& masks,
                          Spans& spans) const {
  for (const Role role : roles_) {
    const Tensor& tensor = operands[role];
    const auto begin = reinterpret_cast<std::uintptr_t>(tensor.data);
    if (*words++ != dtype_and_ranks(tensor) || begin == 0) return false;
    if ((begin & (masks[index_of(role)] | (size_of(tensor.dtype) - 1))) != 0) return false;
    spans.of_role[index_of(role)] = {begin, begin + *words++};
    for (const std::int64_t size : tensor.shape) {
      if (*words++ != size) return false;
    }
    for (const std::int64_t stride : tensor.strides) {
      if (*words++ != stride) return false;
    }
  }
  return true;
}

int LayoutSlots::find(const OperandList& operands, const AlignmentMasks& masks, Spans& spans) {
  const std::uint32_t tag = tag_of(operands[Role::x].shape);
  for (int slot = 0; std::cmp_less(slot, slots_); ++slot) {
    if (tags_[slot].load(std::memory_order_relaxed) != tag) continue;
    const bool readable = users_[slot].fetch_add(1, std::memory_order_acquire) >= 0;
    if (readable && matches(&words_[slot * slot_words_], operands, masks, spans)) return slot;
    release(slot);
  }
  return kNone;
}

int LayoutSlots::replace(const OperandList& operands, const Spans& spans) {
  for (const Role role : roles_) {
    if (spans[role].begin == 0) return kNone;
  }
  const std::size_t slot = replaced_.fetch_add(1, std::memory_order_relaxed) % slots_;
  if (int idle = 0; !users_[slot].compare_exchange_strong(idle, kWriter, std::memory_order_acquire)) return kNone;
  std::int64_t* words = &words_[slot * slot_words_];
  for (const Role role : roles_) {
    const Tensor& tensor = operands[role];
    *words++ = dtype_and_ranks(tensor);
    *words++ = static_cast<std::int64_t>(spans[role].end - spans[role].begin);
    words = std::ranges::copy(tensor.strides, std::ranges::copy(tensor.shape, words).out).out;
  }
  tags_[slot].store(tag_of(operands[Role::x].shape), std::memory_order_relaxed);
  return static_cast<int>(slot);
}

}  // namespace fusejit::detail
