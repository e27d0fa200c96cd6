#pragma once

#include <cstdint>
#include <fusejit/op.hpp>
#include <map>
#include <mutex>

namespace fusejit::detail {

// One op, prepared again for each context of its GPU that does not share its kernels. It is for Python, whose callers
// never name a context. Safe from any thread.
class OtherContexts {
 public:
  // As op.launch(), but the first launch in such a context loads the kernels there.
  void launch(const Op& op, const LaunchArgs& args, Stream stream);

 private:
  void launch_in(Context context, const Op& op, LaunchArgs args, Stream stream);
  Op prepared_for(Context context, const Op& op);

  std::mutex mutex_;
  std::map<std::uint64_t, Op> by_context_id_;
};

}  // namespace fusejit::detail
