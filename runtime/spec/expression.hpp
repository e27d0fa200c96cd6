// An expression of docs/pointwise.md as a typed graph of terms. The renderer, the reference and the launch all work
// from this form, so no text of the user's reaches a kernel's source.
#pragma once

#include <fusejit/common/functions.cuh>
#include <optional>
#include <vector>

#include "runtime/spec/op_spec.hpp"

namespace fusejit::detail {

#define FUSEJIT_ROW(name, ...) name,
enum class Function : std::uint8_t { FUSEJIT_FUNCTIONS(FUSEJIT_ROW) };
#undef FUSEJIT_ROW

inline constexpr std::size_t kMostNumbers = 32;  // in each expression

// Which key an expression is.
enum class Site : std::uint8_t { before, after, expression };

struct Term {
  enum class Kind : std::uint8_t {
    number,
    value,   // what the step before gives
    tensor,  // of `role`
    call,    // of `function`
    cast,
    at,      // in the table `role`; the arguments are the fill and the indices
    length,  // of that table's `axis`
    index,   // along x's `axis`
    size,
    amax,
  };

  Kind kind;
  DType dtype;
  std::vector<int> arguments{};  // earlier terms, each already of the type that this one computes in
  Function function{};
  Role role{};
  int axis = 0;
  double real = 0;  // a number has both
  std::int64_t whole = 0;
};

struct Expression {
  std::vector<Term> terms;
  int result = 0;
  std::optional<int> amax{};  // there is at most one, and with it a `scale`
  int scale = 0;

  [[nodiscard]] DType dtype() const { return terms[result].dtype; }
  [[nodiscard]] bool has(Term::Kind kind) const { return std::ranges::count(terms, kind, &Term::kind) != 0; }
  // Flags the terms that `root` is computed from, and itself. The walk goes no further than `stop`, nor past amax().
  [[nodiscard]] std::vector<bool> needed_for(int root, std::optional<int> stop = {}) const;
  // Those that terms of this kind read.
  [[nodiscard]] RoleSet tensors(Term::Kind kind) const;
  // How many indices the table takes. 0 for any other tensor.
  [[nodiscard]] int axes_of_table(Role role) const;
};

// The dtype in which an expression computes with a value of this one.
DType wide(DType dtype);
bool is_expressible(DType dtype);

const std::string& text_at(const OpSpec& spec, Site site);

// The spec has that key, and its operands are checked. Throws a ConfigError that names the key.
Expression expression_of(const OpSpec& spec, Site site);

// The bits of the numbers in all of the op's expressions, in the order of Site and then of the terms.
std::vector<std::uint64_t> numbers_of(const OpSpec& spec);

}  // namespace fusejit::detail
