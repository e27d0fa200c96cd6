#include "runtime/ops/pointwise/map.hpp"

#include "runtime/planning/code.hpp"
#include "runtime/planning/render.hpp"
#include "runtime/spec/operands.hpp"

namespace fusejit::detail::pointwise {
namespace {

constexpr int kBlock = 256;  // which moves 8 KB in a copy
constexpr int kLeastPack = 4;

}  // namespace

OpPlan plan_map(const OpSpec& spec, Target target, const Choice& choice) {
  MapPlan map{expression_of(spec, Site::expression), choice.pack_size,
              choice.block_size != 0 ? choice.block_size : kBlock, RoleSet{}, numbers_of(spec)};
  const RoleSet loaded = map.expression.tensors(Term::Kind::tensor);
  const RoleSet per_row = operands_that_are(spec, OperandKind::per_row);
  const DType y_dtype = map.expression.dtype();
  map.in_packs = (loaded - per_row) | RoleSet{Role::y};
  if (map.pack == 0) {
    // A narrower type is read in shorter accesses, since a wider one's would each cover half of every sector.
    std::size_t widest = 2;
    for (const Role role : map.in_packs - operands_that_are(spec, OperandKind::broadcast)) {
      widest = std::max(widest, size_of(dtype_of(spec, role)));
    }
    map.pack = std::max(kAccessBytes / static_cast<int>(widest), kLeastPack);
  }

  OpPlan plan{fmt::format("map schedule, {} values a pack", map.pack), map.argument_bytes(spec)};
  for (const Variant variant : {Variant::any_alignment, Variant::aligned}) {
    KernelSource source{"pointwise", "map", describe(variant), "MapPassed<Config>", map.block};
    const bool store_rounds = is_real(y_dtype) || is_fp8_code(y_dtype);
    source.members = render_code(map.expression,
                                 {"Code", map.expression.result, store_rounds ? std::optional(y_dtype) : std::nullopt});
    source.constant("kRank", spec.shape.rank());
    source.constant("kLoaded", role_set(loaded));
    source.constant("kPerRow", role_set(variant == Variant::aligned ? per_row : RoleSet{}));  // or a pack spans rows
    source.constant("kNumbers", static_cast<int>(map.numbers.size()));
    source.constant("kPack", map.pack);
    source.flag("kAligned", variant == Variant::aligned);
    plan.kernels.push_back(source);
  }
  plan.bind = [=](const Capacity& capacity) { return bind_map(spec, target, choice, map, capacity); };
  return plan;
}

}  // namespace fusejit::detail::pointwise
