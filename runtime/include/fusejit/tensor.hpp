#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <fusejit/error.hpp>
#include <initializer_list>
#include <span>

// The driver's own handle types, so that cudaStream_t, CUstream and CUcontext need no cast.
struct CUstream_st;
struct CUctx_st;

namespace fusejit {

using Stream = CUstream_st*;
using Context = CUctx_st*;

// int8 and the fp8 and fp4 types occur only as quantized values and their scales, int32 and int64 as indices or packed
// scales, and bool_ as a mask. An element of fp4_e2m1 is a byte of two codes.
enum class DType : std::uint8_t {
  f16,
  bf16,
  f32,
  f64,
  int8,
  fp8_e4m3,
  fp8_e5m2,
  int32,
  int64,
  fp4_e2m1,
  fp8_e8m0,
  bool_
};

constexpr std::size_t size_of(DType dtype) {
  constexpr std::array<std::size_t, 12> kSizes{2, 2, 4, 8, 1, 1, 1, 4, 8, 1, 1, 1};
  return kSizes[static_cast<std::size_t>(dtype)];
}

// The sizes or strides of up to eight axes, held without allocation.
class Dims {
 public:
  static constexpr int kMaxRank = 8;

  constexpr Dims() = default;
  constexpr Dims(std::initializer_list<std::int64_t> values) : Dims(std::span(values.begin(), values.size())) {}
  constexpr explicit Dims(std::span<const std::int64_t> values) {
    for (const std::int64_t value : values) push_back(value);
  }

  constexpr void push_back(std::int64_t value) {
    if (rank_ == kMaxRank) throw ArgumentError("a shape has at most 8 axes");
    values_[rank_++] = value;
  }

  [[nodiscard]] constexpr int rank() const { return rank_; }
  [[nodiscard]] constexpr const std::int64_t* begin() const { return values_.data(); }
  [[nodiscard]] constexpr const std::int64_t* end() const { return values_.data() + rank_; }
  constexpr std::int64_t operator[](int axis) const { return values_[axis]; }
  constexpr std::int64_t& operator[](int axis) { return values_[axis]; }

  friend constexpr bool operator==(const Dims& a, const Dims& b) {
    bool same = a.rank_ == b.rank_;
    for (int axis = 0; same && axis < a.rank_; ++axis) same = a.values_[axis] == b.values_[axis];
    return same;
  }

 private:
  int rank_ = 0;  // first, so that it shares a cache line with a Tensor's address
  std::array<std::int64_t, kMaxRank> values_{};
};

// A view of device memory, for inputs and outputs alike. A default-constructed one means "not given".
struct Tensor {
  const void* data = nullptr;
  DType dtype = DType::f32;
  Dims shape{};
  Dims strides{};  // in elements; none means packed, last axis fastest
};

}  // namespace fusejit
