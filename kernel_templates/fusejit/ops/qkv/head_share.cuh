// Which heads of qkv a thread works on, and where they lie in each tensor.
#pragma once

#include <fusejit/access/indices.cuh>
#include <fusejit/ops/qkv/arguments.cuh>

namespace fusejit::kernels {

// Up to kRounds adjacent heads of one kind and one token. Addresses are integers, because a share past the last may
// lie anywhere. An address that the op or the kind does not use means nothing.
template <class C>
struct HeadShare {
  int kind;
  u32 first_head;
  int heads;  // that exist; 0 or less past the last share
  bool in_first_token;
  u32 sequence;  // with `places`
  u64 source;
  u64 result;
  u64 slot;
  u64 position;
  u64 tables[2];

  FUSEJIT_DEVICE HeadShare(const HeadArguments& args, u32 number) {
    u32 token = divide(number, args.shares_per_token);
    const u32 in_token = number - token * static_cast<u32>(args.shares_per_token.value);
    kind = in_token < args.first_shares[kKeys] ? kQueries : (in_token < args.first_shares[kValues] ? kKeys : kValues);
    first_head = (in_token - args.first_shares[kind]) * C::kRounds;
    heads = number < args.shares ? args.heads[kind] - static_cast<int>(first_head) : 0;
    in_first_token = token == 0;
    sequence = C::kHasPlaces ? divide(token, args.per_block) : 0;

    add_offsets(args, 0, token);
    const int divisions = args.leading_divisions;
#pragma unroll 1
    for (int axis = 0; axis < divisions; ++axis) {
      token = divide(token, args.leading_sizes[axis]);
      add_offsets(args, axis + 1, token);
    }
  }

  [[nodiscard]] FUSEJIT_DEVICE bool is(int wanted, bool if_also) const { return if_also && kind == wanted; }
  [[nodiscard]] FUSEJIT_DEVICE bool normalizes() const {
    return is(kQueries, Has<C, Role::weight>) || is(kKeys, C::kHasKeyWeight);
  }
  [[nodiscard]] FUSEJIT_DEVICE bool rotates() const { return Has<C, Role::cos> && kind != kValues; }
  [[nodiscard]] FUSEJIT_DEVICE bool has_result() const { return kind == kQueries || is(kKeys, C::kHasKeyResult); }
  [[nodiscard]] FUSEJIT_DEVICE bool has_cache() const {
    return is(kKeys, C::kHasKeyCache) || is(kValues, C::kHasValueCache);
  }
  // The queries need their place too, since they report one that is out of range.
  [[nodiscard]] FUSEJIT_DEVICE bool reads_slot() const { return has_cache() || is(kQueries, C::kHasPlaces); }
  [[nodiscard]] FUSEJIT_DEVICE bool has_scale() const {
    return is(kKeys, C::kHasKeyScale) || is(kValues, C::kHasValueScale);
  }

  // The kind's index in the arrays that have no values, and in those that have no queries.
  [[nodiscard]] FUSEJIT_DEVICE int query_or_key() const { return kind == kQueries ? 0 : 1; }
  [[nodiscard]] FUSEJIT_DEVICE int key_or_value() const { return kind == kValues ? 1 : 0; }

 private:
  // As the function of this name in place.cuh.
  FUSEJIT_DEVICE void add_offsets(const HeadArguments& args, int axis, u32 index) {
    const auto move = [&](u64& address, const Matrix& matrix) {
      address = (axis == 0 ? reinterpret_cast<u64>(matrix.begin) : address) + u64{index} * matrix.byte_strides[axis];
    };
    move(source, args.sources[kind].tokens);
    move(result, args.results[query_or_key()].tokens);
    move(slot, args.slots);
    move(position, args.positions);
    // With positions, a table is the same for every token.
    for (int table = 0; table < 2 && (axis == 0 || !Has<C, Role::positions>); ++table) {
      move(tables[table], args.tables[table]);
    }
  }
};

}  // namespace fusejit::kernels
