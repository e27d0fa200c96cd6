#include <fmt/core.h>

#include "runtime/spec/expression.hpp"
#include "tests/kernels/ops/drawing.hpp"

namespace fusejit::tests::pointwise {
namespace {

using detail::Function;
using kernels::Domain;

struct Row {
  Function function;
  int arguments;
  Domain domain;
};

#define FUSEJIT_ROW(name, arguments, domain) Row{Function::name, arguments, Domain::domain},
constexpr std::array kRows{FUSEJIT_FUNCTIONS(FUSEJIT_ROW)};
#undef FUSEJIT_ROW

// One function of exact values, so that no error of an earlier one decides a comparison or a rounding.
void draw(Dice& dice, OpSpec& spec) {
  const Row row = kRows[dice.between(0, kRows.size() - 1)];
  const bool takes_reals = row.domain != Domain::whole && row.domain != Domain::bits;
  const auto any_dtype = [&] {
    return dice.any<DType>([&](DType dtype) {
      return detail::is_expressible(dtype) && (takes_reals || !detail::is_real(detail::wide(dtype)));
    });
  };
  spec.dtype = any_dtype();
  add_dynamic_axes(dice, spec, 1, 5);
  const auto operand = [&](DType dtype) {
    const std::size_t count = spec.operand_dtypes.size();
    spec.tensors.add(static_cast<detail::Role>(detail::index_of(detail::Role::in1) + count));
    spec.operand_dtypes.push_back(dtype);
    spec.operand_kinds.push_back(dice.any<OperandKind>());
    return fmt::format("in{}", count + 1);
  };
  const auto index = [&] {
    const std::int64_t axis = dice.between(0, spec.shape.rank() - 1);
    return dice.one_in(2) ? operand(DType::int64) : fmt::format("sub(fmod(index({0}), size({0})), 1)", axis);
  };

  std::string arguments = "x";
  for (int i = 1; i < row.arguments; ++i) {
    const std::int64_t form = dice.between(0, 5);
    std::string argument = form == 0 ? (takes_reals ? "1.5" : "-3") : operand(any_dtype());
    if (form == 1 || form == 2) {
      const std::string first = index();
      argument = fmt::format("at({}, 2, {}{})", argument, first, form == 2 ? ", " + index() : "");
    }
    arguments += ", " + argument;
  }
  spec.expression = fmt::format("{}({})", detail::name_of(row.function), arguments);
  if (dice.one_in(2)) {
    const bool is_exact = row.domain != Domain::real;
    const auto suits = [&](DType dtype) {
      return is_exact ? detail::is_expressible(dtype) : dtype == DType::bf16 || dtype == DType::f32;
    };
    spec.expression = fmt::format("{}({})", detail::name_of(dice.any<DType>(suits)), spec.expression);
  }
}

}  // namespace

constinit Drawing& drawing = draw;

}  // namespace fusejit::tests::pointwise
