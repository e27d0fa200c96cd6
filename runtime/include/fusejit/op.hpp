#pragma once

#include <cstddef>
#include <fusejit/tensor.hpp>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fusejit {

namespace detail {
struct PreparedOp;
}

// No launch needs more scratch memory than this.
inline constexpr std::size_t kMaxScratchBytes = std::size_t{1} << 20;

// Device memory that one launch may overwrite. Its contents and alignment do not matter. Launches that
// may run at the same time each need their own.
struct Scratch {
  void* data = nullptr;
  std::size_t bytes = 0;
};

struct NamedScalar {
  std::string_view name{};
  double value = 0;
};

// Give exactly the tensors that the op was made with. A scalar that is left out keeps the spec's value.
struct LaunchArgs {
  Tensor x{};
  Tensor weight{};
  Tensor bias{};
  Tensor input_bias{};
  Tensor residual{};
  Tensor x_gate{};
  Tensor mod_scale{};
  Tensor mod_shift{};
  Tensor static_scale{};
  Tensor amax_limit{};

  Tensor y{};
  Tensor residual_out{};
  Tensor mean{};
  Tensor variance{};
  Tensor rstd{};
  Tensor norm{};
  Tensor y_unquantized{};
  Tensor scale{};

  Scratch scratch{};

  std::optional<double> eps{};
  std::optional<double> residual_alpha{};
  std::optional<double> weight_offset{};
  std::optional<double> multiplier{};
  std::optional<double> min{};
  std::optional<double> max{};
  std::span<const NamedScalar> scalars{};  // the epilogue's

  Tensor input_norm_weight{};
  Tensor gate{};
  Tensor row_counts{};
  Tensor k{};
  Tensor v{};
  Tensor k_weight{};
  Tensor cos{};
  Tensor sin{};
  Tensor positions{};
  Tensor slots{};
  Tensor k_scale{};
  Tensor v_scale{};

  Tensor k_out{};
  Tensor k_cache{};
  Tensor v_cache{};

  // Only for an op that was made with one of the two.
  std::optional<double> gate_limit{};
  std::optional<double> up_offset{};

  Tensor places{};
  Tensor expert_weights{};
  Tensor sources{};
  Tensor experts{};
  Tensor expert_bias{};

  // The operands of an expression.
  Tensor in1{};
  Tensor in2{};
  Tensor in3{};
  Tensor in4{};
  Tensor in5{};
  Tensor in6{};
  Tensor in7{};
};

// Marks the structs that take the place of LaunchArgs for some ops, such as LinearArgs.
template <class Args>
inline constexpr bool kIsFamilyArgs = false;

struct NamedTensor {
  std::string_view name{};  // of the member of the launch's struct; it stays valid
  Tensor tensor{};
};

// An op with its kernels loaded in one context. Immutable, cheap to copy and safe from any thread. It
// may outlive the Runtime that made it.
class FUSEJIT_API Op {
 public:
  // Checks the arguments and queues the work on `stream`. It never compiles, allocates, locks or waits,
  // and may be captured in a graph.
  void launch(const LaunchArgs& args, Stream stream = nullptr) const;

  // The call names the struct, as in `launch(LinearArgs{...})`.
  template <class Args>
    requires kIsFamilyArgs<Args>
  void launch(const Args& args, Stream stream = nullptr) const;

  // What a launch with this shape of x needs in `LaunchArgs::scratch`; usually 0.
  [[nodiscard]] std::size_t scratch_bytes(const Dims& shape) const;

  // The outputs of a launch with this shape of x, y first: all but their addresses. The caches are not among them,
  // since their shapes are the caller's.
  [[nodiscard]] std::vector<NamedTensor> outputs(const Dims& shape) const;

  // The same op for another context, which may be on another kind of GPU. It may compile.
  [[nodiscard]] Op prepared_for(Context context) const;

  [[nodiscard]] const std::string& name() const;
  [[nodiscard]] Context context() const;

 private:
  friend struct detail::PreparedOp;
  explicit Op(std::shared_ptr<const detail::PreparedOp> prepared) : prepared_(std::move(prepared)) {}

  std::shared_ptr<const detail::PreparedOp> prepared_;
};

}  // namespace fusejit
