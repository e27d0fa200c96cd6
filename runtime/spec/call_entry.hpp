// The op that serves a call of one of Python's functions. The bindings include this, so it names no CUDA, fmt or JSON
// header.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "runtime/spec/op_spec.hpp"

namespace fusejit::detail {

struct CallTensor {
  std::string dtype;  // in any spelling. One that no key can have is left for the launch to refuse
  Dims shape;
};

// Completes `options`, a JSON entry without the keys that the tensors give. The result has -1 for the sizes that a
// launch may vary, and takes `scalars` at each launch. Throws ConfigError or ArgumentError.
std::string entry_of_call(OpKind kind, std::string_view options, const std::map<Role, CallTensor>& tensors,
                          ScalarSet scalars);

}  // namespace fusejit::detail
