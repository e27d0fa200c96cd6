#include "runtime/spec/names.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <fusejit/common/formats.cuh>
#include <utility>

#include "runtime/support/text.hpp"

namespace fusejit::detail {
namespace {

template <class Enum>
using Alias = std::pair<std::string_view, Enum>;

template <class Enum>
constexpr std::array<Alias<Enum>, 0> kAliases{};

template <>
constexpr auto kAliases<DType> = std::to_array<Alias<DType>>({
    {"float16", DType::f16},
    {"fp16", DType::f16},
    {"half", DType::f16},
    {"bfloat16", DType::bf16},
    {"float32", DType::f32},
    {"fp32", DType::f32},
    {"float", DType::f32},
    {"float64", DType::f64},
    {"fp64", DType::f64},
    {"double", DType::f64},
    {"i8", DType::int8},
    {"float8_e4m3fn", DType::fp8_e4m3},
    {"float8_e4m3", DType::fp8_e4m3},
    {"f8_e4m3", DType::fp8_e4m3},
    {"e4m3", DType::fp8_e4m3},
    {"float8_e5m2", DType::fp8_e5m2},
    {"f8_e5m2", DType::fp8_e5m2},
    {"e5m2", DType::fp8_e5m2},
    {"float4_e2m1fn_x2", DType::fp4_e2m1},
    {"float4_e2m1fn", DType::fp4_e2m1},
    {"fp4", DType::fp4_e2m1},
    {"e2m1", DType::fp4_e2m1},
    {"float8_e8m0fnu", DType::fp8_e8m0},
    {"f8_e8m0", DType::fp8_e8m0},
    {"e8m0", DType::fp8_e8m0},
    {"i32", DType::int32},
    {"i64", DType::int64},
});

template <>
constexpr auto kAliases<Layout> = std::to_array<Alias<Layout>>({
    {"ncl", Layout::channels_first},
    {"nchw", Layout::channels_first},
    {"ncdhw", Layout::channels_first},
    {"nlc", Layout::channels_last},
    {"nhwc", Layout::channels_last},
    {"ndhwc", Layout::channels_last},
});

}  // namespace

std::string_view name_of(DType value) {
  switch (value) {
#define FUSEJIT_ROW(name, ...) FUSEJIT_NAMED(name);
    FUSEJIT_FORMATS(FUSEJIT_ROW)
#undef FUSEJIT_ROW
  }
  return kUnnamed;
}

std::string_view name_of(OpKind value) {
  switch (value) {
    FUSEJIT_NAMED(layer_norm);
    FUSEJIT_NAMED(rms_norm);
    FUSEJIT_NAMED(group_norm);
    FUSEJIT_NAMED(l2_norm);
    FUSEJIT_NAMED(activation);
    FUSEJIT_NAMED(add);
    FUSEJIT_NAMED(qkv);
  }
  return kUnnamed;
}

std::string_view name_of(Activation value) {
  switch (value) {
    FUSEJIT_NAMED(none);
    FUSEJIT_NAMED(gelu_tanh);
    FUSEJIT_NAMED(gelu);
    FUSEJIT_NAMED(silu);
    FUSEJIT_NAMED(relu);
    FUSEJIT_NAMED(sigmoid);
    FUSEJIT_NAMED(relu2);
    FUSEJIT_NAMED(quick_gelu);
  }
  return kUnnamed;
}

std::string_view name_of(Layout value) {
  switch (value) {
    FUSEJIT_NAMED(channels_first);
    FUSEJIT_NAMED(channels_last);
  }
  return kUnnamed;
}

std::string_view name_of(EpsMode value) {
  switch (value) {
    FUSEJIT_NAMED(add);
    FUSEJIT_NAMED(clamp);
  }
  return kUnnamed;
}

std::string_view name_of(ResidualBroadcast value) {
  switch (value) {
    FUSEJIT_NAMED(none);
    FUSEJIT_NAMED(channel);
    FUSEJIT_NAMED(sample_channel);
  }
  return kUnnamed;
}

std::string_view name_of(QuantMode value) {
  switch (value) {
    case QuantMode::static_:
      return "static";
      FUSEJIT_NAMED(per_token);
      FUSEJIT_NAMED(per_group);
      FUSEJIT_NAMED(mx);
      FUSEJIT_NAMED(nvfp4);
  }
  return kUnnamed;
}

std::string_view name_of(Rounding value) {
  switch (value) {
    FUSEJIT_NAMED(even);
    FUSEJIT_NAMED(away);
  }
  return kUnnamed;
}

std::string_view name_of(ScaleLayout value) {
  switch (value) {
    FUSEJIT_NAMED(row_major);
    FUSEJIT_NAMED(column_major);
    FUSEJIT_NAMED(swizzled);
    FUSEJIT_NAMED(column_major_batched);
    FUSEJIT_NAMED(packed_ue8m0);
  }
  return kUnnamed;
}

std::string_view name_of(ScaleRounding value) {
  switch (value) {
    FUSEJIT_NAMED(ceil);
    FUSEJIT_NAMED(floor);
  }
  return kUnnamed;
}

std::string_view name_of(GateLayout value) {
  switch (value) {
    FUSEJIT_NAMED(halves);
    FUSEJIT_NAMED(interleaved);
  }
  return kUnnamed;
}

std::string_view name_of(RopeStyle value) {
  switch (value) {
    FUSEJIT_NAMED(half);
    FUSEJIT_NAMED(interleaved);
  }
  return kUnnamed;
}

std::string_view name_of(OnMiss value) {
  switch (value) {
    FUSEJIT_NAMED(compile);
    FUSEJIT_NAMED(fail);
  }
  return kUnnamed;
}

std::string_view name_of(Role value) { return index_of(value) < kRoles ? row_of(value).name : kUnnamed; }

void refuse_unnamed(int value) {
  throw ConfigError(fmt::format("an enum in the spec holds {}, which is none of its values", value));
}

std::string list_names(const std::vector<std::string_view>& names) {
  if (names.size() < 2) return fmt::format("{}", fmt::join(names, ""));
  return fmt::format("{} or {}", fmt::join(names.begin(), names.end() - 1, ", "), names.back());
}

template <class Enum>
Enum parse_name(std::string_view text) {
  std::string lower = lower_case(text);
  if (std::is_same_v<Enum, DType> && lower.starts_with("torch.")) lower.erase(0, lower.find('.') + 1);
  std::vector<Alias<Enum>> spellings;
  for (const Enum value : values_of<Enum>()) spellings.emplace_back(name_of(value), value);
  spellings.insert(spellings.end(), kAliases<Enum>.begin(), kAliases<Enum>.end());
  std::vector<std::string_view> known;
  for (const auto& [spelling, value] : spellings) {
    if (spelling == lower) return value;
    known.push_back(spelling);
  }
  throw ConfigError(fmt::format("unknown value {}; {}", in_quotes(text), suggestion(text, known)));
}

template DType parse_name(std::string_view);
template OpKind parse_name(std::string_view);
template Activation parse_name(std::string_view);
template Layout parse_name(std::string_view);
template EpsMode parse_name(std::string_view);
template ResidualBroadcast parse_name(std::string_view);
template QuantMode parse_name(std::string_view);
template Rounding parse_name(std::string_view);
template ScaleLayout parse_name(std::string_view);
template ScaleRounding parse_name(std::string_view);
template GateLayout parse_name(std::string_view);
template RopeStyle parse_name(std::string_view);
template OnMiss parse_name(std::string_view);
template Role parse_name(std::string_view);

}  // namespace fusejit::detail
