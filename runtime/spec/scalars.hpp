// The numbers that a spec gives defaults for and a launch may override. keys.hpp has their table.
#pragma once

#include <array>
#include <fusejit/common/arguments.cuh>
#include <string>

#include "runtime/spec/op_spec.hpp"

namespace fusejit::detail {

struct Scalars {
#define FUSEJIT_ROW(name, ...) double name;
  FUSEJIT_SCALARS(FUSEJIT_ROW)
#undef FUSEJIT_ROW
  std::array<double, kernels::kMaxEpilogueScalars> epilogue;  // in the order of their names
};

enum class Range : std::uint8_t {
  finite,
  not_negative,
  fraction,  // from 0 to 1
  count,     // a whole number
  limit,     // not negative, and infinite where the spec has none
  code,      // within those of the quantized dtype
};

struct ScalarRow {
  double Scalars::* member;
  Range range;
  std::string_view needs;
};

#define FUSEJIT_ROW(name, holder, fallback, range, taken, needs) ScalarRow{&Scalars::name, Range::range, needs},
inline constexpr std::array kScalarRows{FUSEJIT_SCALARS(FUSEJIT_ROW)};
#undef FUSEJIT_ROW

Scalars default_scalars(const OpSpec& spec);

// As the steps take them.
template <class Real>
kernels::Scalars<Real> scalars_as(const Scalars& scalars) {
  kernels::Scalars<Real> passed;
#define FUSEJIT_ROW(name, ...) passed.name = static_cast<Real>(scalars.name);
  FUSEJIT_STEP_SCALARS(FUSEJIT_ROW)
#undef FUSEJIT_ROW
  for (int i = 0; const double value : scalars.epilogue) passed.epilogue[i++] = static_cast<Real>(value);
  return passed;
}

// The scalars that mean something to the op, and that a launch may therefore give.
ScalarSet scalars_taken(const OpSpec& spec);

// An op with the same kernels, which has the epilogue's and the `stated` values of `scalars`, and leaves out the
// others.
OpSpec with_scalars(OpSpec spec, const Scalars& scalars, ScalarSet stated);
inline OpSpec without_scalars(const OpSpec& spec) { return with_scalars(spec, {}, {}); }

struct ScalarFault {
  std::string key;
  std::string problem;
};

// Looks at the `changed` scalars and the epilogue's.
std::optional<ScalarFault> find_fault(const OpSpec& spec, const Scalars& scalars, ScalarSet changed);

}  // namespace fusejit::detail
