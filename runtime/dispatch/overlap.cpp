#include "runtime/dispatch/overlap.hpp"

#include <algorithm>

#include "runtime/ops/family.hpp"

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

// Whether some number of steps along each of several strides covers a given distance.
class Steps {
 public:
  // From `least` to `most` steps of so many bytes.
  void allow(std::int64_t stride, std::int64_t least, std::int64_t most) {
    if (stride < 0) return allow(-stride, -most, -least);
    if (stride == 0) return;
    int place = 0;
    while (place < count_ && terms_[place].stride > stride) ++place;
    Term& term = terms_[place];
    if (place == count_ || term.stride != stride) {
      for (int later = count_++; later > place; --later) terms_[later] = terms_[later - 1];
      term = {stride, 0, 0};
    }
    term = {stride, term.least + least, term.most + most};
    lowest_ += stride * least;
    highest_ += stride * most;
  }

  // Also true if a search cannot soon tell, which takes strides that no slice or permutation gives.
  bool cover(std::int64_t distance) { return search(distance, 0, lowest_, highest_); }

 private:
  struct Term {
    std::int64_t stride, least, most;
  };

  // The terms from `first` on reach from `low` to `high`.
  bool search(std::int64_t rest, int first, std::int64_t low, std::int64_t high) {
    if (rest < low || rest > high) return false;
    if (first == count_ || --tries_ < 0) return true;
    const auto [stride, least, most] = terms_[first];
    for (std::int64_t steps = std::min(least + (rest - low) / stride, most);
         steps >= least && rest - steps * stride <= high - stride * most; --steps) {
      if (search(rest - steps * stride, first + 1, low - stride * least, high - stride * most)) return true;
    }
    return false;
  }

  std::array<Term, 2 * Dims::kMaxRank + 1> terms_;  // the longest stride first
  int count_ = 0;
  int tries_ = 100000;
  std::int64_t lowest_ = 0;
  std::int64_t highest_ = 0;
};

bool share_bytes(const Tensor& a, const Tensor& b) {
  Steps steps;
  for (int axis = 0; axis < a.shape.rank(); ++axis) steps.allow(bytes_along(a, axis), 0, a.shape[axis] - 1);
  for (int axis = 0; axis < b.shape.rank(); ++axis) steps.allow(bytes_along(b, axis), 1 - b.shape[axis], 0);
  steps.allow(1, 1 - element_bytes(b), element_bytes(a) - 1);
  return steps.cover(reinterpret_cast<std::intptr_t>(b.data) - reinterpret_cast<std::intptr_t>(a.data));
}

}  // namespace

// Two different elements first differ on some axis, and then in any way on the later ones.
bool overlaps_itself(const Tensor& tensor) {
  Steps later;
  for (int axis = tensor.shape.rank() - 1; axis >= 0; --axis) {
    const std::int64_t last = tensor.shape[axis] - 1;
    Steps steps = later;
    steps.allow(stride_of(tensor, axis), 1, last);
    if (last > 0 && steps.cover(0)) return true;
    later.allow(stride_of(tensor, axis), -last, last);
  }
  return false;
}

[[gnu::noinline]] void check_pair(OpKind kind, const OperandList& operands, Role output, Role other, bool fills_gaps) {
  const std::optional<Role> replaced = family_of(kind).replaced_input(output);
  if (replaced == other && same_view(operands[output], operands[other])) return;
  if (!fills_gaps && !share_bytes(operands[output], operands[other])) return;
  if (replaced == other) {
    refuse_argument(name_of(output),
                    "overlaps {}; to work in place, they should have the same address, shape, dtype and strides",
                    name_of(other));
  }
  refuse_argument(name_of(output), "overlaps {}; in {} it may take the place of {}", name_of(other), name_of(kind),
                  replaced ? fmt::format("{} alone", name_of(*replaced)) : "no other tensor");
}

void check_overlaps(const OpSpec& spec, const OperandList& operands, const Spans& spans) {
  RoleSet others = spec.tensors;
  for (const Role output : spec.tensors.among(kOutputs)) {
    others = others - RoleSet{output};
    const Span written = spans[output];
    for (const Role other : others) {
      if (!intersect(written, spans[other])) continue;
      check_pair(spec.kind, operands, output, other,
                 RoleSet{output, other}.has(Role::scale) && placement_of(spec.scale_layout()).is_cleared());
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
