// Tensors that share memory.
#pragma once

#include "runtime/dispatch/checks.hpp"

namespace fusejit::detail {

// These two take any strides, and tensors that have elements. With `fills_gaps`, the caller knows that the spans meet,
// and that one of the two tensors is also written between its elements.
bool overlaps_itself(const Tensor& tensor);
void check_pair(OpKind kind, const OperandList& operands, Role output, Role other, bool fills_gaps = false);

// An output shares no byte with another tensor, unless it is exactly the input that it may replace.
// Slices of one buffer that interleave, such as q and k of a fused QKV tensor, do not overlap.
void check_overlaps(const OpSpec& spec, const OperandList& operands, const Spans& spans);

void check_scratch_overlap(const OpSpec& spec, const Spans& spans, const Span& scratch);

}  // namespace fusejit::detail
