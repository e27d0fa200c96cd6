// Tensors that share memory.
#pragma once

#include "runtime/dispatch/checks.hpp"

namespace fusejit::detail {

bool overlaps_itself(const Tensor& tensor);

// An output shares no byte with another tensor, unless it is exactly the input that it may replace.
// Slices of one buffer that interleave, such as q and k of a fused QKV tensor, do not overlap.
void check_overlaps(const OpSpec& spec, const LaunchArgs& args, const Spans& spans);

void check_scratch_overlap(const OpSpec& spec, const Spans& spans, const Span& scratch);

}  // namespace fusejit::detail
