// pointwise of docs/pointwise.md, one element at a time.
#include "tools/ops/family.hpp"
#include "tools/reference/terms.hpp"

namespace fusejit::tools::pointwise {
namespace {

using detail::Term;

class Elements {
 public:
  Elements(const OpSpec& spec, const HostTensors& inputs)
      : expression_(expression_of(spec, detail::Site::expression)), inputs_(inputs), shape_(inputs.at(Role::x).shape) {}

  [[nodiscard]] double at(std::int64_t element) const {
    Dims place = shape_;
    for (int axis = shape_.rank() - 1; axis >= 0; element /= shape_[axis--]) place[axis] = element % shape_[axis];
    const auto leaves = [&](int term, std::span<const Number> arguments) {
      return leaf(expression_.terms[term], arguments, place);
    };
    return static_cast<double>(evaluate_terms(expression_, leaves)[expression_.result]);
  }

 private:
  [[nodiscard]] std::optional<Number> leaf(const Term& term, std::span<const Number> arguments,
                                           const Dims& place) const {
    if (term.kind == Term::Kind::index) return place[term.axis];
    if (term.kind == Term::Kind::size) return shape_[term.axis];
    if (term.kind == Term::Kind::length) return inputs_.at(term.role).shape[term.axis];
    if (term.kind != Term::Kind::tensor && term.kind != Term::Kind::at) return std::nullopt;
    const HostTensor& tensor = inputs_.at(term.role);
    const int own_axes = tensor.shape.rank() - shape_.rank();
    std::int64_t offset = 0;
    for (int axis = 0; axis < tensor.shape.rank(); ++axis) {
      const std::int64_t size = tensor.shape[axis];
      const auto index =
          axis < own_axes ? static_cast<std::int64_t>(arguments[1 + axis]) : place[axis - own_axes] % size;
      if (index < 0 || index >= size) return arguments[0];
      offset = offset * size + index;
    }
    return tensor.get(offset);
  }

  detail::Expression expression_;
  const HostTensors& inputs_;
  Dims shape_;
};

HostTensors compute(const OpSpec& spec, const HostTensors& inputs) {
  HostTensors outputs = zero_outputs(spec, inputs);
  const Elements elements(spec, inputs);
  HostTensor& y = outputs.at(Role::y);
  for (std::int64_t i = 0; i < y.count(); ++i) y.set(i, elements.at(i));
  return outputs;
}

Verdict judge(const OpSpec& spec, const HostTensors& inputs, const HostTensors& outputs, const RowFilter& wanted) {
  Verdict verdict;
  const Elements elements(spec, inputs);
  const HostTensor& y = outputs.at(Role::y);
  for (std::int64_t i = 0; i < y.count(); ++i) {
    if (wanted && !wanted(i / y.shape[y.shape.rank() - 1])) continue;
    Accuracy& accuracy = verdict[Role::y];
    accuracy.codes = detail::is_code(y.dtype);
    accuracy.include(i, accuracy.codes ? code_deviation(y.dtype, y.get(i), elements.at(i))
                                       : value_deviation(y.get(i), elements.at(i), tolerance_of(y.dtype)));
  }
  return verdict;
}

constexpr Reference kReference{compute, judge};

}  // namespace

constinit const Reference& reference = kReference;

}  // namespace fusejit::tools::pointwise
