// From an expression's text to its terms, each with its type.
#pragma once

#include "runtime/spec/expression.hpp"

namespace fusejit::detail {

// Throws a ConfigError that quotes the text at fault.
Expression parse_expression(const OpSpec& spec, Site site);

}  // namespace fusejit::detail
