// For Python's functions, whose calls share an op if they differ only in name or scalars. FUSEJIT_RECORD gets the
// calls, and not that op. It includes none of CUDA's headers, which the bindings are built without.
#pragma once

#include <fusejit/runtime.hpp>
#include <string_view>

#include "runtime/dispatch/operands.hpp"

namespace fusejit::detail {

// As Runtime::create_from_json(), but the op is never recorded.
Op create_shared(const Runtime& runtime, std::string_view entry, Context context);

// Whether the runtime, or the one that made the op, has a FUSEJIT_RECORD.
bool is_recording(const Runtime& runtime);
bool is_recording(const Op& op);

// Gives the entry, with the call's scalars, to Recorder::add_call(). Throws ConfigError or ArgumentError.
void record_call(const Runtime& runtime, std::string_view entry, const OperandList& call, Context context);

}  // namespace fusejit::detail
