// How the blocks of attention share out the work. A *row* is one query of one head.
//
//   unit   up to kRows rows of one sequence that share a key head, and so read its keys together
//   team   the blocks, or members, that share a unit
//   tile   kKeys adjacent keys of a sequence. The warps of a team take tiles in turn, so they all get about as many,
//          whichever keys count
#pragma once

#include <fusejit/access/lines.cuh>
#include <fusejit/access/place.cuh>
#include <fusejit/ops/attention/arguments.cuh>

namespace fusejit::kernels::attention {

FUSEJIT_DEVICE int block_warps() { return arch::block_threads() / kWarp; }
FUSEJIT_DEVICE float minus_infinity() { return arch::from_bits(0xff800000U); }

// exp(score - peak), which is 0 where both are -inf.
FUSEJIT_DEVICE float weight_of(float score, float peak) {
  return arch::power_of_two((score - (peak == minus_infinity() ? 0 : peak)) * static_cast<float>(kLog2E));
}

// Returns the remainder, and leaves the quotient.
FUSEJIT_DEVICE int split_off(int& number, const Divisor& by) {
  const int whole = number;
  number = static_cast<int>(divide(static_cast<u32>(whole), by));
  return whole - number * static_cast<int>(by.value);
}

struct QueryRow {
  int query;
  int head;
};

template <class C>
struct Unit {
  int member;
  int number;
  int sequence;
  int kv_head;
  int first_row;  // rows count through the heads of one query, and then through the queries
  int rows;

  FUSEJIT_DEVICE explicit Unit(const AttentionArguments& args) : number(static_cast<int>(arch::block_index())) {
    member = split_off(number, args.members);
    sequence = number;
    first_row = split_off(sequence, args.row_groups) * C::kRows;
    kv_head = split_off(sequence, args.kv_heads);
    rows = lesser(args.queries * static_cast<int>(args.group_heads.value) - first_row, int{C::kRows});
  }

  // Rows that the unit lacks repeat its last.
  [[nodiscard]] FUSEJIT_DEVICE QueryRow row_at(const AttentionArguments& args, int row) const {
    int query = first_row + lesser(row, rows - 1);
    const int in_group = split_off(query, args.group_heads);
    return {query, kv_head * static_cast<int>(args.group_heads.value) + in_group};
  }

  // For x and y.
  [[nodiscard]] FUSEJIT_DEVICE char* start_of(const StridedTensor& tensor, const QueryRow& row) const {
    return tensor.begin + sequence * tensor.strides[0] + row.query * tensor.strides[1] + row.head * tensor.strides[2];
  }

  [[nodiscard]] FUSEJIT_DEVICE const char* mask_of(const AttentionArguments& args, const QueryRow& row) const {
    const StridedTensor& mask = args.mask;
    return mask.begin + sequence * mask.strides[0] + row.head * mask.strides[1] + row.query * mask.strides[2];
  }
};

}  // namespace fusejit::kernels::attention
