#pragma once

#include <functional>
#include <fusejit/error.hpp>
#include <fusejit/spec.hpp>

namespace fusejit::tools {

// The epilogue uses more of CUDA than the reference can follow.
class NoReference : public Error {
 public:
  using Error::Error;
};

using Expression = std::function<double(double v)>;

// Numbers, v, the scalars, arithmetic, comparisons, logic, ?: and the common math functions, in float64.
Expression interpret(const Epilogue& epilogue);

}  // namespace fusejit::tools
