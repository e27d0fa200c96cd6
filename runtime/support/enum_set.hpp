#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>

namespace fusejit::detail {

// Values of an enum that counts from 0 to at most 63. It iterates in the enum's order.
template <class Enum>
class EnumSet {
 public:
  struct Iterator {
    std::uint64_t rest;
    constexpr Enum operator*() const { return static_cast<Enum>(std::countr_zero(rest)); }
    constexpr void operator++() { rest &= rest - 1; }
    bool operator==(const Iterator&) const = default;
  };

  constexpr EnumSet() = default;
  constexpr explicit EnumSet(std::uint64_t bits) : bits_(bits) {}
  constexpr EnumSet(std::initializer_list<Enum> values) {
    for (const Enum value : values) add(value);
  }

  constexpr void add(Enum value, bool wanted = true) { bits_ |= wanted ? bit(value) : 0; }
  [[nodiscard]] constexpr bool has(Enum value) const { return (bits_ & bit(value)) != 0; }
  [[nodiscard]] constexpr bool any() const { return bits_ != 0; }
  [[nodiscard]] constexpr int count() const { return std::popcount(bits_); }
  [[nodiscard]] constexpr Iterator begin() const { return {bits_}; }
  [[nodiscard]] static constexpr Iterator end() { return {0}; }

  [[nodiscard]] constexpr EnumSet among(EnumSet other) const { return EnumSet(bits_ & other.bits_); }
  constexpr EnumSet operator|(EnumSet other) const { return EnumSet(bits_ | other.bits_); }
  constexpr EnumSet operator-(EnumSet other) const { return EnumSet(bits_ & ~other.bits_); }
  bool operator==(const EnumSet&) const = default;

 private:
  static constexpr std::uint64_t bit(Enum value) { return std::uint64_t{1} << static_cast<int>(value); }

  std::uint64_t bits_ = 0;
};

}  // namespace fusejit::detail
