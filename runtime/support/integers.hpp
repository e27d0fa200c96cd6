#pragma once

#include <bit>
#include <cstdint>

namespace fusejit::detail {

constexpr std::int64_t divide_up(std::int64_t n, std::int64_t by) { return (n + by - 1) / by; }
constexpr std::int64_t round_up(std::int64_t n, std::int64_t to) { return divide_up(n, to) * to; }
constexpr std::int64_t percent_of(std::int64_t n, int percent) { return n * percent / 100; }

constexpr std::int64_t power_of_two_above(std::int64_t n) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(n)));
}

constexpr int floor_log2(std::int64_t n) { return 63 - std::countl_zero(static_cast<std::uint64_t>(n)); }

}  // namespace fusejit::detail
