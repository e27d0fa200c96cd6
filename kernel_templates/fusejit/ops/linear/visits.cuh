// The experts that a block's rows chose. A row has kChoices *slots*, each of which names an expert. A *visit* reads one
// expert for at most one slot of each row, so an expert that a row names twice has two. The visits go by the expert's
// number, and so a row meets its own in the same order whatever the other rows chose.
#pragma once

#include <fusejit/access/indices.cuh>
#include <fusejit/access/pieces.cuh>
#include <fusejit/ops/linear/arguments.cuh>

namespace fusejit::kernels::linear {

template <class C>
concept HasExperts = C::kChoices != 0;

// The experts' results are weighted and summed. Otherwise each slot has a row of y.
template <class C>
concept SumsExperts = Has<C, Role::expert_weights>;

template <class C>
concept ListsExperts = HasExperts<C> && !SumsExperts<C>;

inline constexpr u32 kNoExpert = ~0U;
inline constexpr u8 kNoSlot = 0xff;

// The rows that a block takes.
struct RowGroup {
  i64 first_row;
  int rows;
  u32 sharer;  // the block's place among those with the same rows

  FUSEJIT_DEVICE explicit RowGroup(const LinearArguments& args) : sharer(divide(arch::block_index(), args.row_groups)) {
    first_row = (arch::block_index() - sharer * args.row_groups.value) * kLinearRows;
    rows = static_cast<int>(lesser<i64>(args.rows - first_row, kLinearRows));
  }
};

// In shared memory. A *pair* is a row and a slot, numbered row * kChoices + slot.
template <class C>
struct Visits {
  static constexpr int kMostPairs = kLinearRows * C::kChoices;

  Array<u32, kMostPairs> expert_of_pair;  // kNoExpert if it is out of range
  Array<float, kMostPairs> weight_of_pair;
  Array<u32, kMostPairs> key_of_pair;  // the same for the pairs of one visit, and in the visits' order
  Array<u32, kMostPairs> key_if_first;
  Array<u32, kMostPairs> expert_of_visit;
  Array<Array<u8, kLinearRows>, kMostPairs> slot_in_visit;  // by visit and row
  int count;

  FUSEJIT_DEVICE static Visits& in(const LinearArguments& args) {
    static_assert(sizeof(Visits) == bytes_of_visits(C::kChoices));
    return object_at<Visits>(arch::shared_memory() + args.experts.visits_offset);
  }

  // By the whole block, once it may read global memory.
  FUSEJIT_DEVICE void list(const LinearArguments& args, const RowGroup& group) {
    const int pairs = group.rows * C::kChoices;
    const auto for_own_pairs = [&](const auto& visit) {
#pragma unroll 1
      for (int pair = arch::thread_index(); pair < pairs; pair += C::kBlock) visit(pair);
      arch::block_barrier();
    };
    for_own_pairs([&](int pair) { read(args, group, pair); });
    for_own_pairs([&](int pair) {
      const int slot = pair % C::kChoices;
      u32 key = expert_of_pair[pair] * kMostChoices;
#pragma unroll
      for (int other = 0; other < C::kChoices; ++other) {
        key += other < slot && expert_of_pair[pair - slot + other] == expert_of_pair[pair] ? 1 : 0;
      }
      key_of_pair[pair] = expert_of_pair[pair] == kNoExpert ? kNoExpert : key;
    });
    for_own_pairs([&](int pair) {
      bool is_first = true;
#pragma unroll 8
      for (int other = 0; other < pair; ++other) is_first &= key_of_pair[other] != key_of_pair[pair];
      key_if_first[pair] = is_first ? key_of_pair[pair] : kNoExpert;
    });
    for_own_pairs([&](int pair) { enter(pair, pairs); });
  }

 private:
  FUSEJIT_DEVICE void read(const LinearArguments& args, const RowGroup& group, int pair) {
    const i64 row = group.first_row + pair / C::kChoices;
    const int slot = pair % C::kChoices;
    const bool wide = args.experts.wide_indices;
    const u64 expert =
        load_index(reinterpret_cast<u64>(row_in(args, args.experts.indices, row) + slot * (wide ? 8 : 4)), wide);
    if constexpr (SumsExperts<C>) {
      weight_of_pair[pair] =
          float_at(load_one<TypeOf<C, Role::expert_weights>>(row_in(args, args.experts.weights, row), slot));
    }
    expert_of_pair[pair] = expert < args.experts.count ? static_cast<u32>(expert) : kNoExpert;
    for (u8& slot_of_row : slot_in_visit[pair].items) slot_of_row = kNoSlot;
  }

  FUSEJIT_DEVICE void enter(int pair, int pairs) {
    int visit = 0;
    int visits = 0;
#pragma unroll 8
    for (int other = 0; other < pairs; ++other) {
      visit += key_if_first[other] < key_of_pair[pair] ? 1 : 0;
      visits += key_if_first[other] != kNoExpert ? 1 : 0;
    }
    if (pair == 0) count = visits;
    if (key_if_first[pair] != kNoExpert) expert_of_visit[visit] = expert_of_pair[pair];
    if (key_of_pair[pair] != kNoExpert) slot_in_visit[visit][pair / C::kChoices] = static_cast<u8>(pair % C::kChoices);
  }
};

}  // namespace fusejit::kernels::linear
