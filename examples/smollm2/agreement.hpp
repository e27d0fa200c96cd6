// Compares a result of the layer with what transformers computes. README.md gives the reasons for the limit.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <span>

#include "layer.hpp"

namespace smollm2 {

struct Token {
  int sequence;
  int position;

  // Of its first value in a file of [kSequences, kPositions, kHidden].
  [[nodiscard]] int offset() const { return (sequence * kPositions + position) * kHidden; }
};

// One of the layer's results, with kHidden values for each token.
class Agreement {
 public:
  Agreement(const std::filesystem::path& folder, const std::string& name)
      : name_(name),
        in_f32_(read_values<float>(folder / (name + ".f32"), kMaxTokens * kHidden)),
        in_bf16_(read_values<Bf16>(folder / (name + ".bf16"), kMaxTokens * kHidden)) {}

  // `rows` has a row for each of the tokens.
  void add(std::span<const Token> tokens, const std::vector<Bf16>& rows) {
    const Bf16* row = rows.data();
    for (const Token& token : tokens) {
      theirs_ = std::max(theirs_, error_of(&in_bf16_[token.offset()], token));
      if (const double error = error_of(row, token); error > ours_) {
        ours_ = error;
        worst_ = token;
      }
      row += kHidden;
    }
  }

  // Prints a line on the tokens that were added since the last one, and returns whether they agree.
  [[nodiscard]] bool report(const char* phase) {
    constexpr double kAllowance = 2;
    const bool agrees = ours_ <= kAllowance * theirs_;
    std::printf("%-8s %-9s error %.5f (sequence %d, position %2d), transformers in bf16 %.5f: %s\n", phase,
                name_.c_str(), ours_, worst_.sequence, worst_.position, theirs_, agrees ? "ok" : "TOO LARGE");
    ours_ = theirs_ = 0;
    return agrees;
  }

 private:
  // The row's distance from the f32 result, as a share of that result's length. NaN counts as infinitely far.
  [[nodiscard]] double error_of(const Bf16* row, const Token& token) const {
    double distance = 0;
    double length = 0;
    for (int i = 0; i < kHidden; ++i) {
      const double want = in_f32_[token.offset() + i];
      distance = std::hypot(distance, std::bit_cast<float>(std::uint32_t{row[i]} << 16) - want);
      length = std::hypot(length, want);
    }
    return std::isnan(distance) ? INFINITY : distance / length;
  }

  std::string name_;
  std::vector<float> in_f32_;
  std::vector<Bf16> in_bf16_;
  double ours_ = 0;  // the largest errors so far
  double theirs_ = 0;
  Token worst_{};
};

}  // namespace smollm2
