#include "tools/reference/host_tensor.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "runtime/spec/shapes.hpp"

namespace fusejit::tools {
namespace {

// A float of 4, 8 or 16 bits. Codes are magnitudes; the sign is the top bit.
struct SmallFloat {
  int mantissa_bits;
  int bias;
  std::uint32_t sign;
  std::uint32_t largest_finite;
  bool has_infinity;
  bool saturates;
};

SmallFloat small_float_of(DType dtype) {
  if (dtype == DType::f16) return {10, 15, 0x8000, 0x7bff, true, false};
  if (dtype == DType::bf16) return {7, 127, 0x8000, 0x7f7f, true, false};
  if (dtype == DType::fp8_e4m3) return {3, 7, 0x80, 0x7e, false, true};
  if (dtype == DType::fp8_e5m2) return {2, 15, 0x80, 0x7b, true, true};
  if (dtype == DType::fp4_e2m1) return {1, 1, 0x8, 0x7, false, true};
  detail::refuse_unnamed(dtype);
}

double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52); }

double decode(const SmallFloat& format, std::uint32_t bits) {
  const std::uint32_t code = bits & (format.sign - 1);
  double magnitude = std::numeric_limits<double>::quiet_NaN();
  if (code <= format.largest_finite) {
    const int exponent = std::max(static_cast<int>(code >> format.mantissa_bits), 1);
    magnitude =
        (code - ((exponent - 1) << format.mantissa_bits)) * power_of_two(exponent - format.bias - format.mantissa_bits);
  } else if (format.has_infinity && code == format.largest_finite + 1) {
    magnitude = std::numeric_limits<double>::infinity();
  }
  return (bits & format.sign) != 0 ? -magnitude : magnitude;
}

std::uint32_t encode(const SmallFloat& format, double value) {
  if (std::isnan(value)) return format.sign - 1;
  const double magnitude = std::min(std::abs(value), 0x1p200);
  const int exponent =
      std::max(static_cast<int>(std::bit_cast<std::uint64_t>(magnitude) >> 52) - 1023 + format.bias, 1);
  const auto steps =
      static_cast<std::uint32_t>(std::lrint(magnitude * power_of_two(format.bias + format.mantissa_bits - exponent)));
  const std::uint32_t code =
      std::min(((exponent - 1) << format.mantissa_bits) + steps, format.largest_finite + (format.saturates ? 0 : 1));
  return std::signbit(value) ? code | format.sign : code;
}

constexpr int kExponentBias = 127;
constexpr std::uint8_t kNanExponent = 0xff;

double decode_exponent(std::uint8_t bits) {
  return bits == kNanExponent ? std::numeric_limits<double>::quiet_NaN() : power_of_two(bits - kExponentBias);
}

std::uint8_t encode_exponent(double value) {
  if (std::isnan(value)) return kNanExponent;
  value = std::clamp(value, power_of_two(-kExponentBias), power_of_two(kExponentBias));
  const int below = std::ilogb(value);
  return below + kExponentBias + (value > power_of_two(below) ? 1 : 0);
}

template <class T>
T load(const std::string& bytes, std::int64_t index) {
  T value;
  std::memcpy(&value, &bytes[index * sizeof(T)], sizeof(T));
  return value;
}

template <class T>
void store(std::string& bytes, std::int64_t index, T value) {
  std::memcpy(&bytes[index * sizeof(T)], &value, sizeof(T));
}

}  // namespace

double round_to(DType dtype, double value) {
  if (dtype == DType::f64) return value;
  if (dtype == DType::f32) return static_cast<float>(value);
  if (dtype == DType::int8) return std::isnan(value) ? 0 : std::clamp(std::nearbyint(value), -128.0, 127.0);
  if (dtype == DType::fp8_e8m0) return decode_exponent(encode_exponent(value));
  return decode(small_float_of(dtype), encode(small_float_of(dtype), value));
}

std::int64_t ordinal(DType dtype, double value) {
  if (dtype == DType::int8) return static_cast<std::int64_t>(value);
  if (dtype == DType::fp8_e8m0) return encode_exponent(value);
  const std::int64_t code = encode(small_float_of(dtype), std::abs(value));
  return value < 0 ? -code : code;
}

HostTensor::HostTensor(DType element_type, const Dims& sizes)
    : dtype(element_type), shape(sizes), bytes(detail::product(sizes) * size_of(element_type), '\0') {}

double HostTensor::get(std::int64_t index) const {
  if (dtype == DType::f64) return load<double>(bytes, index);
  if (dtype == DType::f32) return load<float>(bytes, index);
  if (dtype == DType::int8) return load<std::int8_t>(bytes, index);
  if (dtype == DType::bool_) return load<std::uint8_t>(bytes, index) != 0 ? 1 : 0;
  if (dtype == DType::int32) return load<std::int32_t>(bytes, index);
  if (dtype == DType::int64) return static_cast<double>(load<std::int64_t>(bytes, index));
  if (dtype == DType::fp8_e8m0) return decode_exponent(load<std::uint8_t>(bytes, index));
  if (dtype == DType::fp4_e2m1) {
    return decode(small_float_of(dtype), load<std::uint8_t>(bytes, index / 2) >> (index % 2 * 4) & 0xfU);
  }
  return decode(small_float_of(dtype),
                size_of(dtype) == 2 ? load<std::uint16_t>(bytes, index) : load<std::uint8_t>(bytes, index));
}

void HostTensor::set(std::int64_t index, double value) {
  if (dtype == DType::f64) return store(bytes, index, value);
  if (dtype == DType::f32) return store(bytes, index, static_cast<float>(value));
  if (dtype == DType::int8) return store(bytes, index, static_cast<std::int8_t>(round_to(dtype, value)));
  if (dtype == DType::bool_) return store(bytes, index, value != 0);
  if (dtype == DType::int32) return store(bytes, index, static_cast<std::int32_t>(value));
  if (dtype == DType::int64) return store(bytes, index, static_cast<std::int64_t>(value));
  if (dtype == DType::fp8_e8m0) return store(bytes, index, encode_exponent(value));
  if (dtype == DType::fp4_e2m1) {
    const auto shift = index % 2 * 4;
    const std::uint32_t other = load<std::uint8_t>(bytes, index / 2) & (0xf0U >> shift);
    store(bytes, index / 2, static_cast<std::uint8_t>(other | encode(small_float_of(dtype), value) << shift));
  } else if (size_of(dtype) == 2) {
    store(bytes, index, static_cast<std::uint16_t>(encode(small_float_of(dtype), value)));
  } else {
    store(bytes, index, static_cast<std::uint8_t>(encode(small_float_of(dtype), value)));
  }
}

}  // namespace fusejit::tools
