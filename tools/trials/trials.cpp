#include "tools/trials/trials.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "runtime/api/spec_of.hpp"
#include "runtime/api/state.hpp"
#include "runtime/dispatch/bind_heads.hpp"
#include "tools/gpu/operands.hpp"
#include "tools/reference/random_inputs.hpp"
#include "tools/reference/reference.hpp"
#include "tools/reference/row_counts.hpp"
#include "tools/reference/scales.hpp"
#include "tools/trials/trial_shapes.hpp"

namespace fusejit::tools {
namespace {

using detail::product;
using detail::Schedule;
using detail::Variant;

// Leaves gaps after each row, and after each run of rows.
Dims padded_strides(const Dims& shape, int leading_axes, std::int64_t padding) {
  Dims strides = shape;
  std::int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (axis == leading_axes - 1 || (axis == 0 && leading_axes > 0)) stride += padding;
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

// Puts some indices out of range, and NaN in the rows that `row_counts` leaves out.
HostTensors with_stray_indices(const OpSpec& spec, HostTensors inputs, Dice& dice) {
  for (const Role role : spec.tensors.among(detail::kIndices)) {
    HostTensor& indices = inputs.at(role);
    const Role cache = spec.has(Role::k_cache) ? Role::k_cache : Role::v_cache;
    const auto end = static_cast<double>(role == Role::slots       ? product(inputs.at(cache).shape, 0, 2)
                                         : role == Role::positions ? inputs.at(Role::cos).shape[0]
                                                                   : inputs.at(Role::x).shape[1]);
    // In int64, the low half of this one is in range.
    const double far = indices.dtype == DType::int64 ? 0x1p32 : 0x1p31 - 1;
    for (std::int64_t i = 1; i < indices.count(); i += dice.between(1, 9)) {
      indices.set(i, dice.pick({-1.0, end, end + 1, far, -far}));
    }
  }
  fill_dead_rows(spec, inputs, inputs, DeviceBuffer::kPoison);
  return inputs;
}

class Trial {
 public:
  Trial(const Op& op, const Dims& shape, Dice& dice, TrialResults& results)
      : spec_(detail::spec_of(op)),
        shape_(shape),
        op_(op),
        bound_(detail::PreparedOp::behind(op_).bound),
        inputs_(with_stray_indices(spec_, random_inputs(spec_, shape, dice.between(0, 1000)), dice)),
        dice_(dice),
        results_(results) {}

  void run_all() {
    const Operands plain(spec_, op_, inputs_);
    launch(plain.args());
    outputs_ = plain.download_outputs();
    if (const std::string wrong = inaccuracy(spec_, inputs_, outputs_); !wrong.empty()) {
      fail(wrong);
      return;
    }
    HostTensors poisoned = outputs_;
    fill_dead_rows(spec_, inputs_, poisoned, DeviceBuffer::kPoison);
    if (poisoned != outputs_) fail("a dead row was written");
    displaced(/*aligned=*/false);
    if (over_trailing_axes(spec_)) displaced(/*aligned=*/true);
    in_place();
    if (spec_.tensors.among(detail::kIndices | detail::kAngles).any() || spec_.per_head_params ||
        spec_.kind == OpKind::qkv) {
      last_of_first_axis_alone();
    } else {
      row_alone();
    }
  }

 private:
  void fail(std::string_view what) {
    results_.failures.push_back(fmt::format("on {}: {}", detail::to_string(shape_), what));
  }

  void launch(const LaunchArgs& args) {
    op_.launch(args);
    ++results_.launches;
    if (spec_.kind == OpKind::qkv) {
      results_.paths.merge(paths_of(bound_.plan.kernels[bind_heads(bound_, args).geometry.kernel], {}));
      return;
    }
    const detail::Binding binding = bind_launch(bound_, args);
    const detail::KernelPlan& kernel = bound_.plan.kernels[binding.geometry.kernel];
    if (!kernel.spread) schedules_.insert(kernel.schedule);
    results_.paths.merge(paths_of(kernel, binding.arguments));
  }

  void expect_same_bits(const HostTensors& outputs, const HostTensors& wanted, std::string_view how) {
    // Misaligned short groups fall to another schedule, which sums in its own order.
    if (schedules_.size() > 1) {
      if (const std::string wrong = inaccuracy(spec_, inputs_, outputs); !wrong.empty()) fail(wrong);
      return;
    }
    for (const auto& [role, tensor] : wanted) {
      if (outputs.at(role).bytes != tensor.bytes) fail(fmt::format("{} differs {}", detail::name_of(role), how));
    }
  }

  void displaced(bool aligned) {
    std::map<Role, Placement> placements;
    for (const Role role : spec_.tensors) {
      const std::int64_t unit = aligned ? 32 : 1;
      placements[role].offset = unit * dice_.between(role == Role::x ? 1 : 0, 9);
      const Dims shape = inputs_.contains(role) ? inputs_.at(role).shape : outputs_.at(role).shape;
      Dims& strides = placements[role].strides;
      if (detail::kCaches.has(role) || detail::kAngles.has(role) || role == Role::positions || role == Role::slots) {
        strides = padded_strides(shape, shape.rank() - 1, unit * dice_.between(0, 3));
        const std::int64_t spread = aligned || detail::kCaches.has(role) ? 1 : dice_.between(1, 2);
        for (int axis = 0; axis < shape.rank(); ++axis) strides[axis] *= spread;
      } else if (has_strided_rows(spec_, role)) {
        strides = padded_strides(shape, channel_axes(spec_).first, unit * dice_.between(0, 3));
      }
    }
    const Operands operands(spec_, op_, inputs_, placements);
    launch(operands.args());
    const HostTensors outputs = operands.download_outputs();
    expect_same_bits(outputs, outputs_, aligned ? "with strides" : "when misaligned");
    for (const auto& [role, tensor] : outputs) {
      const DeviceBuffer& buffer = operands.tensor(role).buffer();
      const auto written = [](const std::string& bytes) {
        return std::ssize(bytes) - std::ranges::count(bytes, static_cast<char>(DeviceBuffer::kPoison));
      };
      const std::string whole = buffer.download(0, buffer.size());
      // The padding between the columns of packed scales is not among the tensor's elements, and must be zero.
      const bool has_padding = role == Role::scale && spec_.scale_layout() == ScaleLayout::packed_ue8m0;
      const auto padding = has_padding ? std::ssize(whole) - std::ssize(tensor.bytes) - placements[role].offset * 4 : 0;
      const auto more_zeros = std::ranges::count(whole, '\0') - std::ranges::count(tensor.bytes, '\0');
      if (!whole.empty() && more_zeros != padding) {
        fail(fmt::format("the padding of {} is wrong", detail::name_of(role)));
      }
      if (!whole.empty() && written(whole) != written(tensor.bytes) + padding) {
        fail(fmt::format("a gap in {} was written", detail::name_of(role)));
      }
    }
  }

  void in_place() {
    const std::map<Role, Placement> shifted{{Role::x, {.offset = dice_.between(0, 1)}}};
    const Operands operands(spec_, op_, inputs_, shifted);
    LaunchArgs args = operands.args();
    std::map<Role, Role> replaced;
    if (dtype_of(spec_, Role::y) == spec_.dtype && !spec_.gated) replaced[Role::y] = Role::x;
    if (spec_.has(Role::k_out)) replaced[Role::k_out] = Role::k;
    if (spec_.has(Role::residual_out) && spec_.residual_broadcast == ResidualBroadcast::none) {
      replaced[Role::residual_out] = Role::residual;
    }
    if (replaced.empty()) return;
    for (const auto& [output, input] : replaced) detail::tensor_of(args, output) = detail::tensor_of(args, input);
    launch(args);
    HostTensors outputs = operands.download_outputs();
    for (const auto& [output, input] : replaced) outputs[output] = operands.tensor(input).download();
    expect_same_bits(outputs, outputs_, "in place");
  }

  // The last of so many equal parts of the scales, as an x of `part_shape` would get them.
  [[nodiscard]] HostTensor last_scales(const HostTensor& stored, std::int64_t parts, const Dims& part_shape) const {
    const HostTensor plain = plain_scales(spec_, shape_, stored);
    const Dims shape = zero_plain_scales(spec_, part_shape).shape;
    return stored_scales(spec_, part_shape, slice_rows(plain, parts, parts - 1, 1, shape));
  }

  void row_alone() {
    const detail::Sizes sizes = sizes_of(spec_, shape_);
    if (!over_trailing_axes(spec_) || sizes.channels > detail::kMaxInvariantWidth || sizes.outer < 2) return;
    Dims one_row = shape_;
    for (int axis = 0; axis < channel_axes(spec_).first; ++axis) one_row[axis] = 1;
    const auto last_row_of = [&](const HostTensors& tensors) {
      HostTensors result = tensors;
      for (auto& [role, tensor] : result) {
        if (detail::kParameters.has(role) || detail::row_of(role).extent == detail::Extent::one) continue;
        if (role == Role::scale) {
          tensor = last_scales(tensor, sizes.outer, one_row);
          continue;
        }
        const std::int64_t rows =
            detail::kModulations.has(role) ? product(tensor.shape, 0, channel_axes(spec_).first) : sizes.outer;
        tensor = slice_rows(tensor, rows, rows - 1, 1, shape_of(spec_, role, one_row));
      }
      return result;
    };
    const Operands operands(spec_, op_, last_row_of(inputs_));
    launch(operands.args());
    expect_same_bits(operands.download_outputs(), last_row_of(outputs_), "for the last row alone");
  }

  // For ops whose rows have more of their own than their values, such as a head's weights or a token's slot.
  void last_of_first_axis_alone() {
    const std::int64_t size = shape_[0];
    const bool is_head_axis = shape_.rank() == 2 && spec_.per_head_params;
    if (spec_.shape[0] != kDynamic || channel_axes(spec_).first == 0 || is_head_axis || size < 2) return;
    if (sizes_of(spec_, shape_).channels > detail::kMaxInvariantWidth) return;
    const auto last_of = [&](HostTensors tensors) {
      for (auto& [role, tensor] : tensors) {
        const bool shared = (detail::kParameters | detail::kCaches | detail::RoleSet{Role::k_weight}).has(role) ||
                            (detail::kAngles.has(role) && spec_.has(Role::positions));
        if (role == Role::scale) {
          Dims last = shape_;
          last[0] = 1;
          tensor = last_scales(tensor, size, last);
          continue;
        }
        if (shared || tensor.shape[0] != size) continue;
        Dims one = tensor.shape;
        one[0] = 1;
        tensor = slice_rows(tensor, size, size - 1, 1, one);
      }
      return tensors;
    };
    const Operands operands(spec_, op_, last_of(inputs_));
    launch(operands.args());
    HostTensors wanted = last_of(outputs_);
    for (const Role cache : detail::kCaches) wanted.erase(cache);
    expect_same_bits(operands.download_outputs(), wanted, "for the last of the first axis alone");
  }

  const OpSpec& spec_;
  Dims shape_;
  Op op_;
  const detail::BoundOp& bound_;
  HostTensors inputs_;
  HostTensors outputs_;
  std::set<Schedule> schedules_;
  Dice& dice_;
  TrialResults& results_;
};

}  // namespace

HostTensor slice_rows(const HostTensor& tensor, std::int64_t rows, std::int64_t first, std::int64_t count,
                      const Dims& shape) {
  HostTensor part(tensor.dtype, shape);
  const std::size_t row_bytes = tensor.bytes.size() / rows;
  part.bytes = tensor.bytes.substr(first * row_bytes, count * row_bytes);
  return part;
}

std::string inaccuracy(const OpSpec& spec, const HostTensors& inputs, const HostTensors& outputs) {
  const Verdict verdict = check_against_reference(spec, inputs, outputs);
  return passed(verdict) ? "" : summary(verdict);
}

Paths paths_of(const detail::KernelPlan& kernel, const kernels::Arguments& args) {
  const kernels::TeamArguments& team = args.team;
  const std::string path = fmt::format("{} {} ", detail::name_of(kernel.schedule), detail::name_of(kernel.view));
  Paths paths{path + std::string(kernel.interleaved ? "small samples" : describe(kernel.variant)),
              path + std::array{"alone", "cluster", "cooperative", "two launches"}[static_cast<int>(team.link)]};
  if (team.held_trips < team.trips) paths.insert(path + "reread");
  if (kernel.variant == Variant::resident && team.link == kernels::Link::launches) {
    paths.insert(path + "resident in two launches");
  }
  if (args.team.folded_lines > 1) paths.insert(path + "folded");
  if (kernel.folds_pixels) paths.insert(path + "folded, " + std::string(describe(kernel.variant)));
  if (args.team.samples_abreast > 1) paths.insert(path + "abreast");
  return paths;
}

TrialResults run_trials(const Op& op, bool past_shared_memory) {
  const detail::BoundOp& bound = detail::PreparedOp::behind(op).bound;
  Dice dice = dice_for(bound.spec);
  TrialResults results;
  for (const Dims& shape : trial_shapes(bound.spec, bound.plan, bound.capacity, past_shared_memory, dice)) {
    Trial(op, shape, dice, results).run_all();
  }
  return results;
}

}  // namespace fusejit::tools
