#include "tools/trials/trials.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/api/state.hpp"
#include "runtime/planning/plan.hpp"
#include "tools/gpu/operands.hpp"
#include "tools/ops/family.hpp"
#include "tools/reference/random_inputs.hpp"
#include "tools/reference/row_counts.hpp"
#include "tools/reference/scales.hpp"

namespace fusejit::tools {
namespace {

using detail::product;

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

// Puts some indices out of range, and NaN in what the op must not read.
HostTensors with_stray_indices(const OpSpec& spec, HostTensors inputs, Dice& dice) {
  for (const Role role : spec.tensors.among(detail::kIndices)) {
    HostTensor& indices = inputs.at(role);
    const auto end = static_cast<double>(tools_of(spec.kind).index_bound(spec, inputs, role));
    const double below = tools_of(spec.kind).counts_from_end(role) ? -end - 1 : -1;
    // In int64, the low half of this one is in range.
    const double far = indices.dtype == DType::int64 ? 0x1p32 : 0x1p31 - 1;
    for (std::int64_t i = 1; i < indices.count(); i += dice.between(1, 9)) {
      indices.set(i, dice.pick({below, end, end + 1, far, -far}));
    }
  }
  tools_of(spec.kind).poison_unread(spec, inputs);
  return inputs;
}

class Trial {
 public:
  Trial(const Op& op, const Dims& shape, Dice& dice, TrialResults& results)
      : spec_(detail::spec_of(op)),
        shape_(shape),
        op_(op),
        bound_(detail::bound_of(op_)),
        inputs_(with_stray_indices(spec_, random_inputs(spec_, shape, dice.between(0, 1000)), dice)),
        dice_(dice),
        results_(results) {}

  void run_all() {
    const Operands plain(spec_, op_, inputs_);
    launch(plain.list());
    outputs_ = plain.download_outputs();
    if (const std::string wrong = inaccuracy(spec_, inputs_, outputs_); !wrong.empty()) {
      fail(wrong);
      return;
    }
    HostTensors poisoned = outputs_;
    fill_dead_rows(spec_, inputs_, poisoned, DeviceBuffer::kPoison);
    if (poisoned != outputs_) fail("a dead row was written");
    displaced(/*aligned=*/false);
    if (channel_axes(spec_).trailing) displaced(/*aligned=*/true);
    in_place();
    last_row_alone();
  }

 private:
  void fail(std::string_view what) {
    results_.failures.push_back(fmt::format("on {}: {}", detail::to_string(shape_), what));
  }

  void launch(const detail::OperandList& operands) {
    detail::launch(op_, operands);
    ++results_.launches;
    detail::Binding binding = bound_.bind(operands);
    Course course = tools_of(spec_.kind).course_of(bound_, binding);
    if (!course.summing.empty()) summings_.insert(course.summing);
    results_.paths.merge(course.paths);
  }

  void expect_same_bits(const HostTensors& outputs, const HostTensors& wanted, std::string_view how) {
    // Misaligned short groups fall to another schedule, which sums in its own order.
    if (summings_.size() > 1) {
      if (const std::string wrong = inaccuracy(spec_, inputs_, outputs); !wrong.empty()) fail(wrong);
      return;
    }
    for (const auto& [role, tensor] : wanted) {
      if (outputs.at(role).bytes != tensor.bytes) fail(fmt::format("{} differs {}", detail::name_of(role), how));
    }
  }

  void displaced(bool aligned) {
    std::map<Role, Placement> placements;
    for (const detail::TensorRule& rule : bound_.rules) {
      const std::int64_t unit = aligned ? 32 : 1;
      auto& [offset, strides] = placements[rule.role];
      offset = unit * dice_.between(rule.role == Role::x ? 1 : 0, 9);
      if (rule.strided_axes == 0) continue;
      const Dims shape = (inputs_.contains(rule.role) ? inputs_ : outputs_).at(rule.role).shape;
      strides = padded_strides(shape, std::min(rule.strided_axes, shape.rank() - 1), unit * dice_.between(0, 3));
      const std::int64_t spread = aligned || rule.strided_axes < shape.rank() ? 1 : dice_.between(1, 2);
      for (int axis = 0; axis < shape.rank(); ++axis) strides[axis] *= spread;
    }
    const Operands operands(spec_, op_, inputs_, placements);
    launch(operands.list());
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
    detail::OperandList list = operands.list();
    std::map<Role, Role> replaced;
    for (const Role output : spec_.tensors) {
      const std::optional<Role> input = detail::family_of(spec_.kind).replaced_input(output);
      if (!input || !spec_.has(*input) || list[output].dtype != list[*input].dtype ||
          list[output].shape != list[*input].shape) {
        continue;
      }
      replaced[output] = *input;
      list.add(output, list[*input]);
    }
    if (replaced.empty()) return;
    launch(list);
    HostTensors outputs = operands.download_outputs();
    for (const auto& [output, input] : replaced) outputs[output] = operands.tensor(input).download();
    expect_same_bits(outputs, outputs_, "in place");
  }

  // The values at the end of a packed tensor, as a tensor of `shape`.
  static HostTensor end_of(const HostTensor& tensor, const Dims& shape) {
    HostTensor end(tensor.dtype, shape);
    end.bytes = tensor.bytes.substr(tensor.bytes.size() - end.bytes.size());
    return end;
  }

  // With 1 for each leading size that may vary. `row_counts` would mean other rows if its batches were shortened.
  void last_row_alone() {
    const int first = channel_axes(spec_).first;
    const int leading = spec_.has(Role::row_counts) ? 1 : first;
    Dims part = shape_;
    for (int axis = 0; axis < leading && spec_.shape[axis] == kDynamic; ++axis) {
      part[axis] = std::min<std::int64_t>(part[axis], 1);
    }
    if (!tools_of(spec_.kind).is_batch_invariant(spec_) || product(shape_, first) > detail::kMaxInvariantWidth ||
        part == shape_) {
      return;
    }
    const auto last_of = [&](HostTensors tensors) {
      for (auto& [role, tensor] : tensors) {
        if (role == Role::scale) {
          const Dims plain_shape = zero_plain_scales(spec_, part).shape;
          tensor = stored_scales(spec_, part, end_of(plain_scales(spec_, shape_, tensor), plain_shape));
          continue;
        }
        Dims shape = shape_of(spec_, role, part);
        for (int axis = 0; axis < shape.rank(); ++axis) {
          if (shape[axis] == kDynamic || shape[axis] > tensor.shape[axis]) shape[axis] = tensor.shape[axis];
        }
        tensor = end_of(tensor, shape);
      }
      return tensors;
    };
    const Operands operands(spec_, op_, last_of(inputs_));
    launch(operands.list());
    HostTensors wanted = last_of(outputs_);
    for (const Role cache : detail::kCaches) wanted.erase(cache);
    expect_same_bits(operands.download_outputs(), wanted, "for the last row alone");
  }

  const OpSpec& spec_;
  Dims shape_;
  Op op_;
  const detail::BoundOp& bound_;
  HostTensors inputs_;
  HostTensors outputs_;
  std::set<std::string_view> summings_;
  Dice& dice_;
  TrialResults& results_;
};

}  // namespace

std::string inaccuracy(const OpSpec& spec, const HostTensors& inputs, const HostTensors& outputs) {
  const Verdict verdict = check_against_reference(spec, inputs, outputs);
  return passed(verdict) ? "" : summary(verdict);
}

TrialResults run_trials(const Op& op, bool past_shared_memory) {
  const detail::BoundOp& bound = detail::bound_of(op);
  Dice dice = dice_for(bound.spec);
  TrialResults results;
  for (const Dims& shape : trial_shapes(bound, past_shared_memory, dice)) {
    Trial(op, shape, dice, results).run_all();
  }
  return results;
}

const std::vector<OpSpec>& sample_specs() {
  static const std::vector<OpSpec> specs = [] {
    constexpr std::string_view kText =
#include "sample.json.inc"
        ;
    std::vector<OpSpec> all;
    for (const detail::Entry& entry : detail::parse_config(kText, "sample.json").entries) {
      all.push_back(std::get<OpSpec>(entry));
    }
    return all;
  }();
  return specs;
}

}  // namespace fusejit::tools
