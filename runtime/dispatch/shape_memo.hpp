#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <fusejit/tensor.hpp>
#include <vector>

namespace fusejit::detail {

// A value for each of the first few shapes that it is given. Slots are written once, so any thread may find or keep
// without a lock, a wait or an allocation. `bytes` follows from the shape, and is not 0: it is quicker to compare.
template <class Value>
class ShapeMemo {
 public:
  static constexpr std::size_t kMostShapes = 16;

  explicit ShapeMemo(std::size_t shapes) : slots_(std::min(shapes, kMostShapes)) {}

  [[nodiscard]] const Value* find(const Dims& shape, std::size_t bytes) const {
    for (std::size_t i = 0; i < kMostShapes; ++i) {
      const std::size_t kept = bytes_[i].load(std::memory_order_acquire);
      if (kept == 0) break;
      if (kept == bytes && slots_[i].shape == shape) return &slots_[i].value;
    }
    return nullptr;
  }

  // Does nothing once the slots are used up.
  void keep(const Dims& shape, std::size_t bytes, const Value& value) {
    if (claimed_.load(std::memory_order_relaxed) >= slots_.size()) return;
    const std::size_t i = claimed_.fetch_add(1, std::memory_order_relaxed);
    if (i >= slots_.size()) return;
    slots_[i] = {shape, value};
    bytes_[i].store(bytes, std::memory_order_release);
  }

 private:
  struct Slot {
    Dims shape;
    Value value;
  };

  std::vector<Slot> slots_;
  std::array<std::atomic<std::size_t>, kMostShapes> bytes_{};  // 0 until the slot is whole
  std::atomic<std::size_t> claimed_ = 0;
};

}  // namespace fusejit::detail
