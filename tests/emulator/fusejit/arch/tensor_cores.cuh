// Stands in for kernel_templates/fusejit/arch/tensor_cores.cuh.
#pragma once

#include <fusejit/arch.cuh>
#include <fusejit/common/formats.cuh>
#include <initializer_list>

namespace fusejit::kernels::arch {

template <class T>
concept TensorCoreType = Same<T, f16> || Same<T, bf16>;

// The lane has row g, and the columns 2t and 2t + 1.
inline int own_row() { return thread_index() % kWarp / 4; }
inline int own_column() { return thread_index() % 4 * 2; }

template <bool Transposes>
Array<u32, 4> load_matrices(const char* row) {
  using Row = Array<u16, 8>;
  struct alignas(16) AlignedRow {
    Row values;
  };
  const AlignedRow given = *reinterpret_cast<const AlignedRow*>(row);
  const Row* rows = from_all_lanes(given.values);
  const int g = own_row();
  const int column = own_column();
  Array<u32, 4> matrices{};
  for (u32& pair : matrices.items) {
    pair = Transposes ? rows[column].items[g] | u32{rows[column + 1].items[g]} << 16
                      : rows[g].items[column] | u32{rows[g].items[column + 1]} << 16;
    rows += 8;
  }
  return matrices;
}

inline u32 transposed(u32 matrix) {
  const u32* pairs = from_all_lanes(matrix);
  const auto at = [&](int row, int column) { return pairs[4 * row + column / 2] >> (column % 2 * 16) & 0xffffU; };
  return at(own_column(), own_row()) | at(own_column() + 1, own_row()) << 16;
}

template <class T>
float value_of(u32 bits) {
  return Same<T, f16> ? f16_to_float(static_cast<u16>(bits)) : from_bits(bits << 16);
}

template <class T>
void multiply_add(float* c, const Array<u32, 4>& a, u32 b0, u32 b1) {
  Array<float, 12> own{};
  for (int i = 0; const u32 pair : {a[0], a[2], a[1], a[3], b0, b1}) {
    for (const u32 bits : {pair, pair >> 16}) own.items[i++] = value_of<T>(bits);
  }
  emulator::multiply_add(c, own.items);
}

inline u32 pick_bytes(u32 low, u32 high, u32 choice) {
  u32 picked = 0;
  for (int i = 0; i < 4; ++i, choice >>= 4) {
    const u32 byte = (choice & 4 ? high : low) >> choice % 4 * 8 & 0xffU;
    picked |= (choice & 8 ? byte / 128 * 255 : byte) << 8 * i;
  }
  return picked;
}

inline u32 pair_of(u16 both) { return both * 0x10001U; }

template <class T>
u32 pair_fma(u32 a, u32 b, u32 c) {
  const auto at = [&](int bit) { return fmaf(value_of<T>(a >> bit), value_of<T>(b >> bit), value_of<T>(c >> bit)); };
  return Same<T, f16> ? f16_pair(at(0), at(16)) : bf16_pair(at(0), at(16));
}

inline constexpr bool kWidensE4m3 = false;
u32 widen_e4m3_pair(u16 codes);

}  // namespace fusejit::kernels::arch
