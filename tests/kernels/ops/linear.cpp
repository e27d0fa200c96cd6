#include "runtime/ops/linear/weights.hpp"
#include "tests/kernels/ops/drawing.hpp"

namespace fusejit::tests::linear {
namespace {

void draw_format(Dice& dice, OpSpec& spec) {
  const bool takes_fp4 = !spec.transposed && spec.width() % 2 == 0;
  spec.weight_dtype =
      takes_fp4 && dice.one_in(2) ? DType::fp4_e2m1 : dice.pick({DType::int8, DType::fp8_e4m3, DType::fp8_e5m2});
  const bool has_scales = !dice.one_in(6);
  const bool has_static_scales = dice.one_in(has_scales ? 3 : 2);
  for (const auto& row : detail::linear::weights_of(spec)) {
    spec.tensors.add(row.scale, has_scales);
    spec.tensors.add(row.static_scale, has_static_scales);
  }
  if (!has_scales) return;
  const DType dtype = dice.pick({DType::f32, spec.dtype, DType::fp8_e8m0, DType::fp8_e4m3, DType::int32});
  spec.weight_scale_dtype = dtype;
  spec.weight_group_size = dice.pick({dtype == DType::int32 ? 128 : 0, 32, 32, 64, 128, 512});
  if (spec.weight_dtype == DType::fp4_e2m1 && dtype == DType::fp8_e4m3 && !dice.one_in(4)) spec.weight_group_size = 16;
  spec.swizzled_scales = size_of(dtype) == 1 && spec.weight_group_size != 0 && dice.one_in(3);
  if (!spec.swizzled_scales) spec.weight_group_outputs = dice.pick({0, 0, 4, 128});
}

void draw(Dice& dice, OpSpec& spec) {
  constexpr std::int64_t kMostWeights = 3000000;
  if (spec.dtype == DType::f64) spec.dtype = DType::bf16;
  const auto size = [&](std::int64_t most) {
    const auto step = dice.pick<std::int64_t>({1, 2, 8, 16, 16, 64});
    return step * dice.between(1, std::max<std::int64_t>(most / step, 1));
  };
  add_dynamic_axes(dice, spec, 1, 3);
  if (dice.one_in(2)) {
    spec.num_experts = dice.pick({1, 3, 8, 40});
    spec.experts_per_token = dice.pick({1, 2, 3, 8, 8, 32});
    spec.tensors.add(detail::Role::expert_weights, dice.one_in(2));
    if (spec.has(detail::Role::expert_weights)) spec.shape.push_back(spec.experts_per_token);
  }
  spec.shape.push_back(size(dice.pick({8, 100, 700, 3000, 20000})));
  const std::int64_t weights = kMostWeights / std::max<std::int64_t>({spec.num_experts, spec.experts_per_token, 1});
  const std::int64_t most = std::min<std::int64_t>(dice.pick({5, 100, 2000, 40000}), weights / spec.width());
  spec.out_features = size(most);
  if (dice.one_in(2)) spec.out_features2 = dice.one_in(2) ? spec.out_features : size(most);
  if (spec.out_features2 != 0 && dice.one_in(3)) spec.out_features3 = size(most);
  spec.transposed = dice.one_in(3);
  spec.constant_weights = dice.one_in(2) && spec.num_experts == 0;
  if (!spec.has(detail::Role::expert_weights)) spec.norm_kind = dice.any<NormKind>();
  if (spec.dtype != DType::f32 && dice.one_in(2)) draw_format(dice, spec);
}

}  // namespace

constinit Drawing& drawing = draw;

}  // namespace fusejit::tests::linear
