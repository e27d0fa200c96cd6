#include "runtime/dispatch/overlap.hpp"

#include <algorithm>

namespace fusejit::detail {
namespace {

bool intersect(const Span& a, const Span& b) { return a.begin < b.end && b.begin < a.end; }

bool same_view(const Tensor& a, const Tensor& b) {
  if (a.data != b.data || a.dtype != b.dtype || a.shape != b.shape) return false;
  if (a.strides == b.strides) return true;
  for (int axis = 0; axis < a.shape.rank(); ++axis) {
    if (a.shape[axis] != 1 && stride_of(a, axis) != stride_of(b, axis)) return false;
  }
  return true;
}

std::int64_t byte_stride(const Tensor& tensor, int axis) {
  return stride_of(tensor, axis) * static_cast<std::int64_t>(size_of(tensor.dtype));
}

// The bytes that the tensor spans when whole multiples of `pitch` are left out.
std::int64_t extent_within(const Tensor& tensor, std::int64_t pitch) {
  auto extent = static_cast<std::int64_t>(size_of(tensor.dtype));
  for (int axis = 0; axis < tensor.shape.rank(); ++axis) {
    if (byte_stride(tensor, axis) % pitch != 0) extent += (tensor.shape[axis] - 1) * byte_stride(tensor, axis);
  }
  return extent;
}

// Whether, modulo one of a's strides, the two keep to separate ranges.
bool interleave(const Tensor& a, const Tensor& b) {
  const auto distance =
      static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(b.data) - reinterpret_cast<std::uintptr_t>(a.data));
  for (int axis = 0; axis < a.shape.rank(); ++axis) {
    if (a.shape[axis] == 1 || stride_of(a, axis) == 0) continue;
    const std::int64_t pitch = byte_stride(a, axis);
    const std::int64_t offset = (distance % pitch + pitch) % pitch;
    if (extent_within(a, pitch) <= offset && offset + extent_within(b, pitch) <= pitch) return true;
  }
  return false;
}

// Of two tensors whose spans intersect.
[[gnu::noinline]] void check_pair(const OpSpec& spec, const LaunchArgs& args, Role output, Role other) {
  const Tensor& a = tensor_of(args, output);
  const Tensor& b = tensor_of(args, other);
  const bool may_replace = kernels::may_replace(output, other);
  const bool fills_gaps = RoleSet{output, other}.has(Role::scale) && placement_of(spec.scale_layout()).is_cleared();
  if ((may_replace && same_view(a, b)) || (!fills_gaps && interleave(a, b))) return;
  refuse_argument(name_of(output), "overlaps {}; {}", name_of(other),
                  may_replace ? "to work in place, they should have the same address, shape, dtype and strides"
                              : "only y may be x, residual_out may be residual, and k_out may be k");
}

}  // namespace

bool overlaps_itself(const Tensor& tensor) {
  // Each axis must step past everything that the axes of no larger stride reach.
  for (int axis = 0; axis < tensor.shape.rank(); ++axis) {
    std::int64_t reach = 0;
    for (int other = 0; other < tensor.shape.rank(); ++other) {
      if (other != axis && tensor.strides[other] <= tensor.strides[axis]) {
        reach += (tensor.shape[other] - 1) * tensor.strides[other];
      }
    }
    if (tensor.shape[axis] > 1 && tensor.strides[axis] <= reach) return true;
  }
  return false;
}

void check_overlaps(const OpSpec& spec, const LaunchArgs& args, const Spans& spans) {
  RoleSet others = spec.tensors;
  for (const Role output : spec.tensors.among(kOutputs)) {
    others = others - RoleSet{output};
    const Span written = spans[output];
    for (const Role other : others) {
      if (intersect(written, spans[other])) check_pair(spec, args, output, other);
    }
  }
}

void check_scratch_overlap(const OpSpec& spec, const Spans& spans, const Span& scratch) {
  for (const Role role : spec.tensors) {
    if (intersect(scratch, spans[role])) {
      refuse_argument("scratch", "overlaps {}; it should be memory of its own", name_of(role));
    }
  }
}

}  // namespace fusejit::detail
