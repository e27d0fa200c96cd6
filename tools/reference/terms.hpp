// An expression of docs/pointwise.md for one element. A real result is the nearest of its type to the exact one.
#pragma once

#include <functional>

#include "runtime/spec/expression.hpp"

namespace fusejit::tools {

// Holds every value of every dtype exactly.
using Number = long double;

// Gives the value of a term that reads something, from those of its arguments. It may give any other term's too.
using Leaves = std::function<std::optional<Number>(int term, std::span<const Number> arguments)>;

// The values of all terms.
std::vector<Number> evaluate_terms(const detail::Expression& expression, const Leaves& leaves);

}  // namespace fusejit::tools
