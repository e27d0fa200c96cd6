// An expression as a member of a kernel's Config: a struct whose of(from) has a line for each term, and whose tensors()
// are those that it reads. `from` gives the leaves. expression/ among the kernel templates has all the arithmetic.
#pragma once

#include "runtime/spec/expression.hpp"

namespace fusejit::detail {

struct Code {
  std::string_view name;  // of the struct
  int root;
  std::optional<DType> stored{};  // what takes the result rounds it to this, so a cast to it can be left out
  std::optional<int> given{};     // a term that the step before has computed
  int first_number = 0;           // the slot of the expression's first number
};

std::string render_code(const Expression& expression, Code code);

}  // namespace fusejit::detail
