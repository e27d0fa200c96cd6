#pragma once

#include <array>
#include <atomic>
#include <cstddef>

namespace fusejit::detail {

// A value for each of the first few keys that it is given. Slots are written once, so any thread may find or keep
// without a lock, a wait or an allocation. `tag` follows from the key, and is not 0: it is quicker to compare.
template <class Key, class Value>
class Memo {
 public:
  [[nodiscard]] const Value* find(const Key& key, std::size_t tag) const {
    for (std::size_t i = 0; i < kMostKeys; ++i) {
      const std::size_t kept = tags_[i].load(std::memory_order_acquire);
      if (kept == 0) break;
      if (kept == tag && slots_[i].key == key) return &slots_[i].value;
    }
    return nullptr;
  }

  // Does nothing once the slots are used up.
  void keep(const Key& key, std::size_t tag, const Value& value) {
    if (claimed_.load(std::memory_order_relaxed) >= slots_.size()) return;
    const std::size_t i = claimed_.fetch_add(1, std::memory_order_relaxed);
    if (i >= slots_.size()) return;
    slots_[i] = {key, value};
    tags_[i].store(tag, std::memory_order_release);
  }

 private:
  static constexpr std::size_t kMostKeys = 16;

  struct Slot {
    Key key;
    Value value;
  };

  std::array<Slot, kMostKeys> slots_{};
  std::array<std::atomic<std::size_t>, kMostKeys> tags_{};  // 0 until the slot is whole
  std::atomic<std::size_t> claimed_ = 0;
};

}  // namespace fusejit::detail
