// A thread's adjacent values of y, from the warps' sums: the bias, the activation or the gate, and y_residual.
#pragma once

#include <fusejit/ops/linear/products.cuh>
#include <fusejit/steps/activate.cuh>

namespace fusejit::kernels::linear {

template <class C>
class Output {
 public:
  // How many a group of so many panels has, those that lie outside y included.
  FUSEJIT_DEVICE static int count(const LinearArguments& args, int panels) {
    return panels * C::kColumns / kSides / kValues << args.rows_log2;
  }

  // A whole warp makes its Outputs together. That starts the loads, so a thread that makes its first before the
  // products does not wait for them afterwards.
  FUSEJIT_DEVICE Output(const LinearArguments& args, const Work<C>& work, int group, u32 number) {
    constexpr u32 kInTile = kTileColumns / kStep / kValues;
    constexpr u32 kColumns = C::kColumns;
    const u32 in_group = ((number / kInTile >> args.rows_log2) * kInTile + number % kInTile) * kValues;
    const int row = static_cast<int>(number / kInTile & ((1U << args.rows_log2) - 1));
    const u32 first_column = PairsPanels<C> ? in_group + in_group / kColumns * kColumns : in_group * kStep;
    int index = 0;  // in y's row
    u8 slot = 0;
#pragma unroll
    for (int side = 0; side < kSides; ++side) {
      const u32 column = first_column + side * (PairsPanels<C> ? kColumns : 1);
      const int panel_number = group + static_cast<int>(column / kColumns);
      const int in_panel = static_cast<int>(column % kColumns);
      const Panel panel = work.panel(args, panel_number);
      const LinearWeight& weight = args.weights[panel.weight];
      if (side == 0 && row < work.rows && panel_number < work.end_of_group(args, group)) {
        index = weight.first_output + (panel.first + in_panel) / kStep;
        if constexpr (ListsExperts<C>) slot = Visits<C>::in(args).slot_in_visit[panel.visit][row];
        if (slot != kNoSlot) count_ = (panel.columns - in_panel) / kStep;
      }
      sums_[side] = kept(offset_of_sums<C>(args, static_cast<int>(column / kTileColumns), 0, row) +
                         static_cast<int>(column % kTileColumns * sizeof(float)));
#pragma unroll
      for (int i = 0; i < kValues; ++i) {
        if (!C::kHasBiases || i >= count_ || weight.bias == nullptr) continue;
        biases_[side][i] = load_bias(args, weight, panel.visit, row, panel.first + in_panel + i * kStep);
      }
    }
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      if (C::kHasYResidual && i < count_) {
        residuals_[i] = load_one<Y>(header().row_starts[kLinearYResidual][row], index + i);
      }
    }
    address_ = header().row_starts[kLinearY][row] + index * sizeof(Y);
    if (ListsExperts<C> && count_ > 0) address_ += slot * args.experts.slot_stride;
  }

  FUSEJIT_DEVICE void store(const LinearArguments& args) const {
    if (count_ <= 0) return;
    Array<RealOf<Y>, kValues> results;
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      float v = sum_of(0, i);
      if constexpr (kSides == 2) {
        float up = sum_of(1, i);
        if constexpr (C::kClampsGate) {
          v = lesser(v, args.gate_limit);
          up = arch::clamp(up, -args.gate_limit, args.gate_limit) + args.up_offset;
        }
        v = C::Activation::of(v) * up;
      } else {
        v = C::Activation::of(v);
      }
      results[i] = C::kHasYResidual ? v + element(residuals_[i], 0) : v;
    }
    if constexpr (kValues > 1) {
      if (count_ >= kValues) return store_if_aligned(address_, narrow<Y, kValues>(results.items));
    }
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      if (i < count_) store_aligned(address_ + i * sizeof(Y), narrow<Y, 1>(&results[i]));
    }
  }

 private:
  using T = Element<C>;
  using Y = TypeOf<C, Role::y>;
  using Bias = Pack<Choose<SumsExperts<C>, f32, T>, 1>;

  static constexpr int kSides = C::kGating == Gating::none ? 1 : 2;
  static constexpr int kStep = C::kGating == Gating::interleaved ? 2 : 1;  // from one value's column to the next's
  static constexpr int kValues = C::kColumns >= 4 * C::kWarps || C::kWarps == 1 ? 4 : 1;  // where threads are few

  FUSEJIT_DEVICE static Bias load_bias([[maybe_unused]] const LinearArguments& args, const LinearWeight& weight,
                                       [[maybe_unused]] int visit, [[maybe_unused]] int row, int column) {
    const auto of_expert = [&](i64 expert) { return load_one<T>(weight.bias, expert * weight.columns + column); };
    if constexpr (SumsExperts<C>) {
      const Visits<C>& visits = Visits<C>::in(args);
      float sum = 0;
#pragma unroll 4
      for (int pair = row * C::kChoices; pair < (row + 1) * C::kChoices; ++pair) {
        const u32 expert = visits.expert_of_pair[pair];
        const float bias = float_at(of_expert(expert != kNoExpert ? expert : 0));
        sum = expert != kNoExpert ? fma(visits.weight_of_pair[pair], bias, sum) : sum;
      }
      return narrow<f32, 1>(&sum);
    } else if constexpr (HasExperts<C>) {
      return of_expert(Visits<C>::in(args).expert_of_visit[visit]);
    } else {
      return of_expert(0);
    }
  }

  [[nodiscard]] FUSEJIT_DEVICE float sum_of(int side, int i) const {
    const float* const sums = floats_at(sums_[side]) + i * kStep;
    float sum = sums[0];
#pragma unroll
    for (int warp = 1; warp < C::kWarps; ++warp) sum += sums[warp * kTileColumns];
    return C::kHasBiases ? sum + element(biases_[side][i], 0) : sum;
  }

  int count_ = 0;  // of the values from the first on that lie in y
  char* address_;
  Array<int, kSides> sums_;  // the offsets of the first warp's
  Array<Array<Bias, kValues>, kSides> biases_{};
  Array<Pack<Y, 1>, kValues> residuals_{};
};

// Zeros for the slots that name no expert, by the warps that multiply in all the blocks that share the rows.
template <class C>
FUSEJIT_DEVICE void clear_idle_slots(const LinearArguments& args, const Work<C>& work) {
  using Y = TypeOf<C, Role::y>;
  constexpr i64 kThreads = C::kWarps * kWarp;
  const i64 first = work.sharer * kThreads + arch::thread_index();
  if (first >= args.experts.outputs) return;
  for (int pair = 0; pair < work.rows * C::kChoices; ++pair) {
    if (Visits<C>::in(args).expert_of_pair[pair] != kNoExpert) continue;
    char* const row = header().row_starts[kLinearY][pair / C::kChoices] + pair % C::kChoices * args.experts.slot_stride;
    for (i64 i = first; i < args.experts.outputs; i += args.sharers.value * kThreads) {
      store_aligned(row + i * sizeof(Y), Pack<Y, 1>{});
    }
  }
}

}  // namespace fusejit::kernels::linear
