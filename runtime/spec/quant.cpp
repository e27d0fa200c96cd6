#include "runtime/spec/quant.hpp"

#include "runtime/spec/fields.hpp"
#include "runtime/spec/rope.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit::detail {
namespace {

void check_quant_keys(const OpSpec& spec, const Quant& quant) {
  if (!is_code(quant.dtype)) {
    refuse_key("dtype", "is {}; it should be {}", name_of(quant.dtype), names_where<DType>(is_code));
  }
  if (!mode_takes(quant.mode, quant.dtype)) {
    refuse_key("dtype", "is {}, which needs the mode {}; with {} it should be {}", name_of(quant.dtype),
               names_where<QuantMode>([&](QuantMode mode) { return mode_takes(mode, quant.dtype); }),
               name_of(quant.mode), names_where<DType>([&](DType codes) { return mode_takes(quant.mode, codes); }));
  }
  visit_set_keys(quant, [&](std::string_view key, const auto& /*value*/) { require_quant_key_applies(key, quant); });
  if (quant.multiplier && spec.has(Role::static_scale)) {
    refuse_key("multiplier", "cannot be combined with the input static_scale; keep one of them");
  }
}

void check_groups(const OpSpec& spec, const Quant& quant) {
  const std::int64_t width = spec.width() / (spec.gated ? 2 : 1);
  if (is_block_format(quant.mode)) {
    if (width % group_of(quant) != 0) {
      refuse_key("mode", "{} has blocks of {} values, which do not divide a row of {}", name_of(quant.mode),
                 group_of(quant), width);
    }
  } else if (quant.group_size != 32 && quant.group_size != 64 && quant.group_size != 128) {
    refuse_key("group_size", "is required, and should be 32, 64 or 128");
  } else if (width % quant.group_size != 0) {
    refuse_key("group_size", "is {}; it should divide the last axis of y, which is {}", quant.group_size, width);
  }
  if (spec.rope && !rope_allows_pack(spec, rotation_of(spec).longest_pack(spec.widest_pack()))) {
    refuse_key("mode",
               "{} cannot follow this \"rope\", whose pairs lie too far apart or at odd places; quantize with a "
               "separate add op",
               name_of(quant.mode));
  }
}

void check_scale_layout(const OpSpec& spec, const Quant& quant) {
  const ScaleLayout layout = quant.scale_layout;
  if (!mode_takes(quant.mode, layout)) {
    refuse_key("scale_layout", "is {}; with {} it should be {}", name_of(layout), name_of(quant.mode),
               names_where<ScaleLayout>([&](ScaleLayout other) { return mode_takes(quant.mode, other); }));
  }
  if (layout == ScaleLayout::packed_ue8m0 && !quant.power_of_two) {
    refuse_key("scale_layout", "packed_ue8m0 holds only exponents, so it needs \"power_of_two\"");
  }
  if (layout == ScaleLayout::column_major_batched && spec.shape.rank() != 3) {
    refuse_key("scale_layout", "column_major_batched needs a shape [E, T, W], and not {}", to_string(spec.shape));
  }
}

}  // namespace

bool quant_key_applies(std::string_view key, const Quant& quant) {
  if (key == "multiplier" || key == "min" || key == "max") return quant.mode == QuantMode::static_;
  if (key == "group_size" || key == "power_of_two") return quant.mode == QuantMode::per_group;
  if (key == "scale_layout") return scale_format_of(quant.mode).span == ScaleSpan::group;
  if (key == "scale_rounding") return quant.mode == QuantMode::mx;
  return key != "round" || is_integer(quant.dtype);
}

void require_quant_key_applies(std::string_view key, const Quant& quant) {
  if (!quant_key_applies(key, quant)) {
    refuse_key(key, "does not apply to {} quantization to {}", name_of(quant.mode), name_of(quant.dtype));
  }
}

bool mode_takes(QuantMode mode, DType codes) {
  switch (mode) {
    case QuantMode::static_:
    case QuantMode::per_token:
    case QuantMode::per_group:
      return is_integer(codes) || is_fp8_code(codes);
    case QuantMode::mx:
      return is_float_code(codes);
    case QuantMode::nvfp4:
      return codes == DType::fp4_e2m1;
  }
  refuse_unnamed(mode);
}

bool mode_takes(QuantMode mode, ScaleLayout layout) {
  switch (layout) {
    case ScaleLayout::row_major:
      return true;
    case ScaleLayout::swizzled:
      return is_block_format(mode);
    case ScaleLayout::column_major:
    case ScaleLayout::column_major_batched:
    case ScaleLayout::packed_ue8m0:
      return mode == QuantMode::per_group;
  }
  refuse_unnamed(layout);
}

void check_quant(const OpSpec& spec, const Quant& quant) {
  check_quant_keys(spec, quant);
  if (!spec.scales_each(ScaleSpan::group)) return;
  check_groups(spec, quant);
  check_scale_layout(spec, quant);
}

}  // namespace fusejit::detail
