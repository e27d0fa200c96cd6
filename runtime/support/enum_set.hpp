#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>

namespace fusejit::detail {

// Values of an enum that counts from 0, and has no more of them than `Bits` has bits. It iterates in the enum's order.
template <class Enum, class Bits = std::uint64_t>
class EnumSet {
 public:
  struct Iterator {
    Bits rest;
    constexpr Enum operator*() const {
      return static_cast<Enum>(low(rest) != 0 ? std::countr_zero(low(rest)) : 64 + std::countr_zero(high(rest)));
    }
    constexpr void operator++() { rest &= rest - 1; }
    bool operator==(const Iterator&) const = default;
  };

  constexpr EnumSet() = default;
  constexpr explicit EnumSet(Bits bits) : bits_(bits) {}
  constexpr EnumSet(std::initializer_list<Enum> values) {
    for (const Enum value : values) add(value);
  }

  constexpr void add(Enum value, bool wanted = true) { bits_ |= wanted ? bit(value) : 0; }
  [[nodiscard]] constexpr bool has(Enum value) const { return (bits_ & bit(value)) != 0; }
  [[nodiscard]] constexpr bool any() const { return bits_ != 0; }
  [[nodiscard]] constexpr int count() const { return std::popcount(low(bits_)) + std::popcount(high(bits_)); }
  [[nodiscard]] constexpr Iterator begin() const { return {bits_}; }
  [[nodiscard]] static constexpr Iterator end() { return {0}; }

  [[nodiscard]] constexpr EnumSet among(EnumSet other) const { return EnumSet(bits_ & other.bits_); }
  constexpr EnumSet operator|(EnumSet other) const { return EnumSet(bits_ | other.bits_); }
  constexpr EnumSet operator-(EnumSet other) const { return EnumSet(bits_ & ~other.bits_); }
  bool operator==(const EnumSet&) const = default;

 private:
  static constexpr Bits bit(Enum value) { return Bits{1} << static_cast<int>(value); }
  static constexpr std::uint64_t low(Bits bits) { return static_cast<std::uint64_t>(bits); }
  static constexpr std::uint64_t high(Bits bits) { return low(bits >> 63 >> 1); }

  Bits bits_ = 0;
};

}  // namespace fusejit::detail
