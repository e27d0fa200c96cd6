// Where an op has `expert_weights`, a pack of x is the weighted sum of that pack in kChoices rows of kRowBytes each.
// With `expert_bias`, each of those first gets the bias of one of kExperts.
#pragma once

#include <fusejit/access/indices.cuh>
#include <fusejit/access/shifted.cuh>

namespace fusejit::kernels {

template <class C>
concept Combines = Has<C, Role::expert_weights>;

// One chosen row times its weight.
template <class C>
struct Term {
  using T = TypeOf<C, Role::x>;
  using Weight = TypeOf<C, Role::expert_weights>;

  u64 source;
  u64 expert = 0;
  Pack<Weight, 1> weight;
  Pack<T, C::kPack> values{};
  Pack<T, C::kPack> biases{};

  FUSEJIT_DEVICE void look_up(const Arguments& args, const Row<C>& row, int number) {
    source = row.number * C::kChoices + number;
    if constexpr (Has<C, Role::sources>) source = index_in<Role::sources>(args, row, number);
    if constexpr (Has<C, Role::experts>) expert = index_in<Role::experts>(args, row, number);
    const u64 address = row.starts[kSlotOf<C, Role::expert_weights>] + number * sizeof(Weight);
    weight = load_aligned<Weight, 1>(reinterpret_cast<const char*>(address));  // NOLINT(performance-no-int-to-ptr)
  }

  [[nodiscard]] FUSEJIT_DEVICE bool exists(const Arguments& args) const {
    return (!Has<C, Role::sources> || source < u64{C::kChoices} * args.rows) &&
           (!Has<C, Role::experts> || expert < u64{C::kExperts});
  }

  FUSEJIT_DEVICE void load(const Arguments& args, const Place<C>& place) {
    const auto pack_in = [&](const Matrix& matrix, u64 row) {
      const char* const from = matrix.begin + row * C::kRowBytes + place.column * sizeof(T);
      return C::kAligned ? load_aligned<T, C::kPack>(from) : load_if_aligned<T, C::kPack>(from, place.count);
    };
    if (!exists(args)) return;
    values = pack_in(matrix_of<C, Role::x>(args), source);
    if constexpr (Has<C, Role::expert_bias>) biases = pack_in(matrix_of<C, Role::expert_bias>(args), expert);
  }

  FUSEJIT_DEVICE void add_to(const Arguments& args, Outputs<C>& sums) const {
    const Real<C> factor = exists(args) ? element(weight, 0) : 0;
#pragma unroll
    for (int i = 0; i < C::kPack; ++i) {
      const Real<C> value = Has<C, Role::expert_bias> ? element(values, i) + element(biases, i) : element(values, i);
      sums[i] = fma(factor, value, sums[i]);
    }
  }

 private:
  template <Role R>
  FUSEJIT_DEVICE static u64 index_in(const Arguments& args, const Row<C>& row, int number) {
    const bool wide = (args.wide_indices & role_set(R)) != 0;
    return load_index(row.starts[kSlotOf<C, R>] + number * (wide ? 8 : 4), wide);
  }
};

// Adds `Count` choices from the `first` on. Their loads are in flight together.
template <class C, int Count>
FUSEJIT_DEVICE void add_chosen_rows(const Arguments& args, const Place<C>& place, int first, Outputs<C>& sums) {
  Array<Term<C>, Count> terms;
#pragma unroll
  for (int j = 0; j < Count; ++j) terms[j].look_up(args, place.row, first + j);
#pragma unroll
  for (int j = 0; j < Count; ++j) terms[j].load(args, place);
#pragma unroll
  for (int j = 0; j < Count; ++j) terms[j].add_to(args, sums);
}

template <class C>
FUSEJIT_DEVICE Pack<TypeOf<C, Role::x>, C::kPack> combined_pack(const Arguments& args, const Place<C>& place) {
  constexpr int kAtOnce = lesser(C::kAligned ? (Has<C, Role::expert_bias> ? 4 : 8) : 2, int{C::kChoices});
  constexpr int kRest = C::kChoices % kAtOnce;
  Outputs<C> sums{};
#pragma unroll 1
  for (int first = 0; first < C::kChoices - kRest; first += kAtOnce) {
    add_chosen_rows<C, kAtOnce>(args, place, first, sums);
  }
  if constexpr (kRest != 0) add_chosen_rows<C, kRest>(args, place, C::kChoices - kRest, sums);
  return narrow<TypeOf<C, Role::x>, C::kPack>(sums.items);
}

}  // namespace fusejit::kernels
