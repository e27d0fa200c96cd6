// From the public structs to what the library works on. Any struct will do whose members have the tables' names. The
// bindings include this, so it names no CUDA, fmt or JSON header.
#pragma once

#include "runtime/dispatch/operands.hpp"
#include "runtime/spec/operands.hpp"

namespace fusejit::detail {

template <OpKind Kind>
OpSpec to_op_spec(const Spec<Kind>& given) {
  OpSpec spec{given.name, Kind, given.dtype, given.shape};
  spec.launch = given.launch;
  spec.pdl = given.pdl;
#define FUSEJIT_KEY(name, ...) \
  if constexpr (requires { given.name; }) spec.name = given.name;
#define FUSEJIT_FLAG(name, ...) \
  if constexpr (requires { given.name; }) spec.tensors.add(Role::name, given.name);
  FUSEJIT_KEYS(FUSEJIT_KEY)
  FUSEJIT_TENSORS(FUSEJIT_FLAG)
#undef FUSEJIT_FLAG
#undef FUSEJIT_KEY
  for (const Role role : kOperands) spec.tensors.add(role, place_of_operand(role) < spec.operand_dtypes.size());
  return spec;
}

// By role, the member of a launch's struct, or null.
template <class Args>
inline constexpr auto kTensorMembers = []<class Struct = Args> {
  std::array<Tensor Struct::*, kRoles> members{};
#define FUSEJIT_ROW(name, ...) \
  if constexpr (requires { &Struct::name; }) members[index_of(Role::name)] = &Struct::name;
  FUSEJIT_TENSORS(FUSEJIT_ROW)
#undef FUSEJIT_ROW
  return members;
}();

template <class Args>
auto& tensor_of(Args& args, Role role) {
  return args.*kTensorMembers<std::remove_const_t<Args>>[index_of(role)];
}

// The list points into `args`.
template <class Args>
OperandList operands_of(const Args& args) {
  OperandList operands;
  for (std::size_t i = 0; i < kRoles; ++i) {
    if (kTensorMembers<Args>[i] == nullptr) continue;
    const Tensor& tensor = args.*kTensorMembers<Args>[i];
    if (tensor.data != nullptr || tensor.shape.rank() != 0) operands.add(static_cast<Role>(i), tensor);
  }
#define FUSEJIT_ROW(name, ...)                             \
  if constexpr (requires { args.name; }) {                 \
    if (args.name) operands.add(Scalar::name, *args.name); \
  }
  FUSEJIT_SCALARS(FUSEJIT_ROW)
#undef FUSEJIT_ROW
  if constexpr (requires { args.scalars; }) operands.epilogue_scalars = args.scalars;
  if constexpr (requires { args.scratch; }) operands.scratch = args.scratch;
  return operands;
}

const OpSpec& spec_of(const Op& op);

// What Op::launch() does, for an op of any family.
void launch(const Op& op, const OperandList& operands, Stream stream = nullptr);

}  // namespace fusejit::detail
