#include "runtime/spec/call_entry.hpp"

#include "runtime/ops/family.hpp"
#include "runtime/spec/entry_json.hpp"

namespace fusejit::detail {

std::string entry_of_call(OpKind kind, std::string_view options, const std::map<Role, CallTensor>& tensors,
                          ScalarSet scalars) {
  Json entry = parse_json(options);
  for (const char* key : {"op", "dtype", "shape", "inputs", "param_dtype", "input_bias_dtype", "residual_dtype",
                          "expert_weights_dtype", "operand_dtypes"}) {
    if (!entry.contains(key)) continue;
    throw ArgumentError(fmt::format("{} is not an option of a function, which takes it from the tensors", key));
  }
  const CallTensor& x = tensors.at(Role::x);
  entry.update({{"op", name_of(kind)}, {"dtype", x.dtype}, {"shape", std::vector(x.shape.begin(), x.shape.end())}});

  return within(describe_entry(entry), [&] {
    OpSpec spec = read_unchecked_op(JsonObject(entry));
    for (const auto& [role, tensor] : tensors) {
      const std::optional<DType> dtype = find_name<DType>(usual_spelling(tensor.dtype, kNames<DType>));
      family_of(kind).infer_keys(spec, role, dtype, tensor.shape);
      spec.tensors.add(role, !kShapedOutputs.has(role));
    }
    for (const Role role : kind_of(kind).implied.among(kInputs) - spec.tensors) {
      if (!family_of(kind).obstacle(spec, role).empty()) continue;
      throw ArgumentError(fmt::format("{} is missing", name_of(role)));
    }
    // With either key, a launch may give both.
    const bool clamps = scalars.among({Scalar::gate_limit, Scalar::up_offset}).any();
    if (clamps && (spec.gated || spec.has(Role::gate))) spec.up_offset = 0;
    spec = validated(spec);
    const auto [first, last, trailing, fixed] = channel_axes(spec);
    for (int axis = 0; axis < spec.shape.rank(); ++axis) {
      if (!fixed || axis < first || (axis >= last && !trailing)) spec.shape[axis] = kDynamic;
    }
    return compact(to_entry(spec));
  });
}

}  // namespace fusejit::detail
