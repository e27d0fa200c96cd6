// The op pointwise: a thread takes one pack of y through the expression, which the config has as the struct Code.
// kLoaded are the tensors that it reads at the pack's own place, and kPerRow those with one value for all of a pack.
#pragma once

#include <fusejit/expression/functions.cuh>
#include <fusejit/ops/pointwise/position.cuh>

namespace fusejit::kernels {

// Element i, from `first + distance(i)`, if `wanted(i)`. The others are zero.
template <class T, int N>
FUSEJIT_DEVICE Pack<T, N> gather_elements(const char* first, const auto& distance, const auto& wanted) {
  constexpr int kSize = sizeof(T);
  Array<Pack<T, 1>, N> elements{};
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (wanted(i)) elements[i] = load_aligned<T, 1>(first + distance(i));
  }
  Pack<T, N> pack{};
#pragma unroll
  for (int i = 0; i < N; ++i) {
    pack.words[i * kSize / 4] |= elements[i].words[0] << (i * kSize % 4 * 8);
    if constexpr (kSize == 8) pack.words[2 * i + 1] = elements[i].words[1];
  }
  return pack;
}

template <class C, Role R>
struct Loaded {
  using Element = TypeOf<C, R>;
  static constexpr int kValues = Among<R, C::kPerRow> ? 1 : C::kPack;

  FUSEJIT_DEVICE Loaded(const MapPassed<C>& args, const Position<C>& position) {
    const Strided& tensor = strided<R>(args);
    const char* const from = position.address_in(tensor);
    if (kValues == 1 || position.is_one_access(tensor)) {
      values = load_aligned<Element, kValues>(from);
    } else {
      values = gather_elements<Element, kValues>(
          from, [&](int i) { return position.distance_in(tensor, i); }, [&](int i) { return position.has(i); });
    }
  }

  Pack<Element, kValues> values;
};

// What the expression reads. The loads are all in flight before it begins.
template <class C, class List = ListOf<C::kLoaded>>
class MapTerms;

template <class C, Role... Rs>
class MapTerms<C, RoleList<Rs...>> : Loaded<C, Rs>... {
 public:
  FUSEJIT_DEVICE MapTerms(const MapPassed<C>& args, const Position<C>& position)
      : Loaded<C, Rs>(args, position)..., args_(args), position_(position) {}

  [[nodiscard]] FUSEJIT_DEVICE u64 number(int slot) const { return args_.numbers[slot]; }
  [[nodiscard]] FUSEJIT_DEVICE Lanes<int64, 1> size(int axis) const { return {{args_.sizes[axis]}}; }

  template <Role R>
  [[nodiscard]] FUSEJIT_DEVICE auto tensor() const {
    return lanes_of(Loaded<C, R>::values);
  }

  template <Role R>
  [[nodiscard]] FUSEJIT_DEVICE Lanes<int64, 1> length(int axis) const {
    return {{strided<R>(args_).lengths[axis]}};
  }

  template <int Axis>
  [[nodiscard]] FUSEJIT_DEVICE auto index() const {
    constexpr int kCount = Axis == C::kRank - 1 ? C::kPack : 1;
    Lanes<int64, kCount> lanes;
#pragma unroll
    for (int i = 0; i < kCount; ++i) lanes.items[i] = position_.index(Axis, i);
    return lanes;
  }

  // The table's entries at these indices, or `fill` where one is out of range.
  template <Role R, class Fill, class... Indices>
  [[nodiscard]] FUSEJIT_DEVICE auto at(const Fill& fill, const Indices&... indices) const {
    using T = TypeOf<C, R>;
    constexpr int kAxes = sizeof...(Indices);
    constexpr int kCount = Among<R, C::kPerRow> ? most_lanes<Indices...>() : C::kPack;
    const Strided& table = strided<R>(args_);
    const auto is_inside = [&](int i) {
      int axis = 0;
      return (position_.has(i) && ... && (static_cast<u64>(indices[i]) < table.lengths[axis++]));
    };
    // It wraps around for indices that are out of range.
    const auto offset = [&](int i) {
      u64 bytes = Among<R, C::kPerRow> ? 0 : position_.distance_in(table, i, kAxes);
      int axis = 0;
      ((bytes += static_cast<u64>(indices[i]) * table.byte_strides[axis++]), ...);
      return bytes;
    };

    const char* const row = position_.address_in(table, kAxes);
    bool is_run = (reinterpret_cast<u64>(row) + offset(0)) % (sizeof(T) * kCount) == 0;
    bool has_any = false;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      is_run = is_run && is_inside(i) && offset(i) - offset(0) == i * sizeof(T);
      has_any = has_any || is_inside(i);
    }
    Pack<T, kCount> pack{};
    if (is_run) {
      pack = load_aligned<T, kCount>(row + offset(0));
    } else if (has_any) {
      pack = gather_elements<T, kCount>(row, offset, is_inside);
    }
    Lanes<bool, kCount> found;
#pragma unroll
    for (int i = 0; i < kCount; ++i) found.items[i] = is_inside(i);
    return each<functions::where>(found, lanes_of(pack), fill);
  }

 private:
  const MapPassed<C>& args_;
  const Position<C>& position_;
};

FUSEJIT_DEVICE void for_each_repeat(const MapArguments& args, char* first, const auto& store) {
  const auto& [inner, outer] = args.repeats.items;
  if (inner.count == 1) return store(first);
#pragma unroll 1
  for (u32 i = 0; i < outer.count; ++i) {
#pragma unroll 1
    for (u32 j = 0; j < inner.count; ++j) store(first + i * outer.byte_stride + j * inner.byte_stride);
  }
}

template <class C>
FUSEJIT_DEVICE void map(const MapPassed<C>& args) {
  using Y = TypeOf<C, Role::y>;
  const Position<C> position(args);
  enter_stream_order(args);
  if (!position.exists) return;
  const auto results = C::Code::of(MapTerms<C>(args, position));
  const Strided& y = strided<Role::y>(args);
  if (position.is_one_access(y)) {
    const auto pack = pack_of<Y, C::kPack>(results);
    return for_each_repeat(args, position.address_in(y), [&](char* to) { store_aligned(to, pack); });
  }
  for_each_repeat(args, position.address_in(y), [&](char* to) {
#pragma unroll
    for (int i = 0; i < C::kPack; ++i) {
      if (!position.has(i)) continue;
      store_aligned(to + position.distance_in(y, i), pack_of<Y, 1>(&results.items[i % results.kCount]));
    }
  });
}

}  // namespace fusejit::kernels
