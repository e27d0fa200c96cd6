#pragma once

#include <cstdint>
#include <map>
#include <mutex>

#include "runtime/api/front.hpp"

namespace fusejit::detail {

// One op, prepared again for each context of its GPU that does not share its kernels. It is for Python, whose callers
// never name a context. Safe from any thread.
class OtherContexts {
 public:
  // As op.launch(), but the first launch in such a context loads the kernels there. Scratch memory that the operands
  // lack comes from the stream's pool.
  void launch(const Op& op, OperandList& operands, std::size_t scratch_bytes, Stream stream);

 private:
  Op prepared_for(Context context, const Op& op);

  std::mutex mutex_;
  std::map<std::uint64_t, Op> by_context_id_;
};

}  // namespace fusejit::detail
