// The steps that come before the product, applied to the rows of x in shared memory. Every block works them out for
// itself, which is quicker than another launch.
#pragma once

#include <fusejit/ops/linear/held_rows.cuh>

namespace fusejit::kernels::linear {

template <class C>
class InputNorm {
 public:
  FUSEJIT_DEVICE InputNorm(const LinearArguments& args, const Work<C>& work, const HeldRows<C>& held)
      : args_(args), work_(work), held_(held) {}

  // The norm's parameters are needed only after a barrier, and would each cost a trip to memory there.
  FUSEJIT_DEVICE static void prefetch_parameters([[maybe_unused]] const LinearArguments& args) {
    constexpr i64 kBytes = lesser<i64>(i64{C::kWidth} * sizeof(Parameter), C::kWarps * kWarp * kCacheLineBytes);
    const int at = arch::thread_index() * kCacheLineBytes;
    if (at >= kBytes) return;
    if constexpr (C::kHasNormWeight) arch::prefetch_to_l2(args.norm_weight + at);
    if constexpr (C::kHasNormBias) arch::prefetch_to_l2(args.norm_bias + at);
    if constexpr (Has<C, Role::input_norm_weight>) arch::prefetch_to_l2(args.input_norm_weight + at);
  }

  // All warps that multiply call this together, once their first copies have ended. The only chunk is also replaced.
  FUSEJIT_DEVICE void begin(bool stores_h) {
    if constexpr (HasOneChunk<C>) {
      const Parameters parameters = parameters_of(0);  // which arrive meanwhile
      measure();
      apply(parameters, 0, 0, stores_h);
    } else {
      measure();
    }
  }

  // Replaces the warp's slices of one among several chunks.
  FUSEJIT_DEVICE void take([[maybe_unused]] int chunk, [[maybe_unused]] int place,
                           [[maybe_unused]] bool stores_h) const {
    if constexpr (!HasOneChunk<C>) apply(parameters_of(chunk), chunk, place, stores_h);
  }

 private:
  using T = Element<C>;
  using Parameter = typename C::Parameter;
  using Values = Array<float, kInPiece<T>>;

  // Each lane has one piece of a slice, so a warp takes several slices at once.
  static constexpr int kLanes = C::kPieces;
  static constexpr int kAbreast = kWarp / kLanes;
  static constexpr int kN = kInPiece<T>;

  // The lane's piece of one row and chunk.
  struct Spot {
    int row;
    int chunk;
    int k;
    int count;  // of its values that lie in the row, if that is from 0 to kN
  };

  struct Parameters {
    Pack<Parameter, kN> weight{};
    Pack<Parameter, kN> bias{};
  };

  [[nodiscard]] FUSEJIT_DEVICE Parameters parameters_of([[maybe_unused]] int chunk) const {
    Parameters parameters;
    if constexpr (C::kHasNormWeight) parameters.weight = fetch<Parameter>(args_.norm_weight, spot_at(0, chunk));
    if constexpr (C::kHasNormBias) parameters.bias = fetch<Parameter>(args_.norm_bias, spot_at(0, chunk));
    return parameters;
  }

  FUSEJIT_DEVICE void measure() {
    if constexpr (Has<C, Role::input_norm_weight>) {
      first_factor_ = arch::reciprocal_root(args_.eps + mean_of<0>([&](const Spot& spot) {
                                              const Piece<T> x = x_at(spot);
                                              Values values;
#pragma unroll
                                              for (int i = 0; i < kN; ++i) values[i] = element(x, i);
                                              return squared_deviations(values, 0);
                                            }));
    } else if constexpr (C::kCenters) {
      mean_ = mean_of<0>([&](const Spot& spot) { return h_of(x_at(spot), spot); });
    }
    factor_ = arch::reciprocal_root(args_.eps + mean_of<1>([&](const Spot& spot) {
                                      return squared_deviations(h_of(x_at(spot), spot), mean_for(spot));
                                    }));
  }

  FUSEJIT_DEVICE void apply(const Parameters& parameters, int chunk, int place, [[maybe_unused]] bool stores_h) const {
    const auto& [weight, bias] = parameters;
    [[maybe_unused]] constexpr int kInFlight = C::kAligned ? 2 : 1;
#pragma unroll kInFlight
    for (int first_row = 0; first_row < work_.rows; first_row += kAbreast) {
      const Spot spot = spot_at(first_row + lane_index() / kLanes, chunk);
      auto& held = held_at(spot, place);
      Values v = h_of(spot.count > 0 ? held : Piece<T>{}, spot);
      if constexpr (Has<C, Role::residual_out>) {
        using Residual = TypeOf<C, Role::residual>;
        if (stores_h && spot.count > 0) {
          char* const to = header().row_starts[kLinearResidualOut][spot.row] + spot.k * sizeof(Residual);
          store_elements(to, narrow<Residual, kN>(v.items), [&](int i) { return C::kAligned || i < spot.count; });
        }
      }
      const float mean = mean_for(spot);
      const float factor = from_lane(factor_, spot.row);
#pragma unroll
      for (int i = 0; i < kN; ++i) v[i] = (v[i] - mean) * factor;
      [[maybe_unused]] const Piece<T> rounded = narrow<T, kN>(v.items);
#pragma unroll
      for (int i = 0; i < kN; ++i) {
        if constexpr (C::kRoundsBeforeWeight) v[i] = element(rounded, i);
        const float scale = C::kHasNormWeight ? args_.weight_offset + float_at(weight, i) : 1;
        v[i] = C::kHasNormBias ? fma(v[i], scale, float_at(bias, i)) : v[i] * scale;
        if (!C::kAligned && i >= spot.count) v[i] = 0;
      }
      if (spot.count > 0) held = narrow<T, kN>(v.items);
    }
    arch::warp_barrier();
  }

  [[nodiscard]] FUSEJIT_DEVICE Spot spot_at(int row, int chunk) const {
    const int k = chunk * C::kChunk + warp_index() * kSliceValues<C> + lane_index() % kLanes * kN;
    const int count = C::kWidth % C::kChunk == 0 ? kN : C::kWidth - k;
    return {lesser(row, work_.rows - 1), chunk, k, row < work_.rows ? count : 0};
  }

  [[nodiscard]] FUSEJIT_DEVICE Piece<T>& held_at(const Spot& spot, int place) const {
    return object_at<Piece<T>>(held_.piece_at(place, spot.row, lane_index() % kLanes));
  }

  template <class Type>
  FUSEJIT_DEVICE static Pack<Type, kN> fetch(const char* row, const Spot& spot) {
    return load_first<C, Type, kN>(row + i64{spot.k} * static_cast<int>(sizeof(Type)), spot.count);
  }

  // Before apply(), from shared memory if that has the whole row.
  [[nodiscard]] FUSEJIT_DEVICE Piece<T> x_at(const Spot& spot) const {
    char* const row = header().row_starts[kLinearX][spot.row];
    if constexpr (C::kAligned) {
      const Piece<T>& from =
          held_.holds_all() ? held_at(spot, spot.chunk) : object_at<Piece<T>>(row + spot.k * sizeof(T));
      return spot.count > 0 ? from : Piece<T>{};
    } else {
      return fetch<T>(row, spot);
    }
  }

  // What the norm reduces. The whole warp calls this together.
  [[nodiscard]] FUSEJIT_DEVICE Values h_of(const Piece<T>& x, [[maybe_unused]] const Spot& spot) const {
    Values h;
#pragma unroll
    for (int i = 0; i < kN; ++i) h[i] = element(x, i);
    if constexpr (Has<C, Role::input_norm_weight>) {
      const auto weight = fetch<Parameter>(args_.input_norm_weight, spot);
      const float factor = from_lane(first_factor_, spot.row);
#pragma unroll
      for (int i = 0; i < kN; ++i) h[i] = round_through<T>(h[i] * factor * (args_.weight_offset + float_at(weight, i)));
    }
    if constexpr (Has<C, Role::residual>) {
      using Residual = TypeOf<C, Role::residual>;
      const auto residual = fetch<Residual>(header().row_starts[kLinearResidual][spot.row], spot);
#pragma unroll
      for (int i = 0; i < kN; ++i) {
        h[i] = round_through<Residual>(fma(args_.residual_alpha, element(residual, i), h[i]));
      }
    }
    return h;
  }

  // The mean of `terms(spot)` over a row. Lane r gets that of row r.
  template <int Pass>
  [[nodiscard]] FUSEJIT_DEVICE float mean_of(const auto& terms) const {
    using WarpSums = Array<Array<float, C::kWarps>, kLinearRows>;
    [[maybe_unused]] constexpr int kInFlight = C::kAligned ? 4 : 1;
    auto& sums = object_at<WarpSums>(arch::shared_memory() + args_.statistics_offset + Pass * sizeof(WarpSums));
#pragma unroll 1
    for (int first_row = 0; first_row < work_.rows; first_row += kAbreast) {
      const int row = first_row + lane_index() / kLanes;
      float sum = 0;
#pragma unroll kInFlight
      for (int chunk = 0; chunk < C::kChunks; ++chunk) {
        const Spot spot = spot_at(row, chunk);
        const Values values = terms(spot);
        float of_piece = 0;
#pragma unroll
        for (int i = 0; i < kN; ++i) of_piece += C::kAligned || i < spot.count ? values[i] : 0;
        sum += spot.count > 0 ? of_piece : 0;
      }
      sum = sum_of_lanes(sum, kLanes);
      if (lane_index() % kLanes == 0 && row < work_.rows) sums[row][warp_index()] = sum;
    }
    arch::barrier_of_first<C::kWarps * kWarp>();
    float total = 0;
#pragma unroll
    for (int warp = 0; warp < C::kWarps; ++warp) total += sums[lesser(lane_index(), work_.rows - 1)][warp];
    return total * (1 / static_cast<float>(C::kWidth));
  }

  FUSEJIT_DEVICE static Values squared_deviations(Values values, float center) {
#pragma unroll
    for (int i = 0; i < kN; ++i) values[i] = (values[i] - center) * (values[i] - center);
    return values;
  }

  [[nodiscard]] FUSEJIT_DEVICE float mean_for(const Spot& spot) const {
    return C::kCenters ? from_lane(mean_, spot.row) : 0;
  }

  const LinearArguments& args_;
  const Work<C>& work_;
  const HeldRows<C>& held_;
  float first_factor_ = 0;  // these three are those of the row with the lane's number
  float mean_ = 0;
  float factor_ = 0;
};

}  // namespace fusejit::kernels::linear
