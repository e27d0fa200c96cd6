#include "runtime/spec/names.hpp"

#include <fmt/core.h>

#include <array>
#include <vector>

#include "runtime/support/text.hpp"

namespace fusejit::detail {
namespace {

template <class Enum, std::size_t N>
constexpr std::array<Spelling<Enum>, N> table(const Spelling<Enum> (&rows)[N]) {
  return std::to_array(rows);
}

template <class Enum>
constexpr int kTable = 0;

template <>
constexpr auto kTable<DType> = table<DType>({
    {"f16", DType::f16},
    {"bf16", DType::bf16},
    {"f32", DType::f32},
    {"f64", DType::f64},
    {"int8", DType::int8},
    {"fp8_e4m3", DType::fp8_e4m3},
    {"fp8_e5m2", DType::fp8_e5m2},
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
});

template <>
constexpr auto kTable<OpKind> = table<OpKind>({
    {"layer_norm", OpKind::layer_norm},
    {"rms_norm", OpKind::rms_norm},
    {"group_norm", OpKind::group_norm},
    {"l2_norm", OpKind::l2_norm},
    {"activation", OpKind::activation},
    {"add", OpKind::add},
});

template <>
constexpr auto kTable<Activation> = table<Activation>({
    {"none", Activation::none},
    {"gelu_tanh", Activation::gelu_tanh},
    {"gelu", Activation::gelu},
    {"silu", Activation::silu},
    {"relu", Activation::relu},
});

template <>
constexpr auto kTable<Layout> = table<Layout>({
    {"channels_first", Layout::channels_first},
    {"channels_last", Layout::channels_last},
    {"ncl", Layout::channels_first},
    {"nchw", Layout::channels_first},
    {"ncdhw", Layout::channels_first},
    {"nlc", Layout::channels_last},
    {"nhwc", Layout::channels_last},
    {"ndhwc", Layout::channels_last},
});

template <>
constexpr auto kTable<EpsMode> = table<EpsMode>({{"add", EpsMode::add}, {"clamp", EpsMode::clamp}});

template <>
constexpr auto kTable<ResidualBroadcast> = table<ResidualBroadcast>({
    {"none", ResidualBroadcast::none},
    {"channel", ResidualBroadcast::channel},
    {"sample_channel", ResidualBroadcast::sample_channel},
});

template <>
constexpr auto kTable<QuantMode> = table<QuantMode>({
    {"static", QuantMode::static_},
    {"per_token", QuantMode::per_token},
    {"per_group", QuantMode::per_group},
});

template <>
constexpr auto kTable<Rounding> = table<Rounding>({{"even", Rounding::even}, {"away", Rounding::away}});

template <>
constexpr auto kTable<ScaleLayout> =
    table<ScaleLayout>({{"row_major", ScaleLayout::row_major}, {"column_major", ScaleLayout::column_major}});

template <>
constexpr auto kTable<OnMiss> = table<OnMiss>({{"compile", OnMiss::compile}, {"fail", OnMiss::fail}});

template <>
constexpr auto kTable<Role> = table<Role>({
    {"x", Role::x},
    {"y", Role::y},
    {"weight", Role::weight},
    {"bias", Role::bias},
    {"input_bias", Role::input_bias},
    {"residual", Role::residual},
    {"residual_out", Role::residual_out},
    {"x_gate", Role::x_gate},
    {"mod_scale", Role::mod_scale},
    {"mod_shift", Role::mod_shift},
    {"y_unquantized", Role::y_unquantized},
    {"static_scale", Role::static_scale},
    {"amax_limit", Role::amax_limit},
    {"scale", Role::scale},
    {"mean", Role::mean},
    {"variance", Role::variance},
    {"rstd", Role::rstd},
    {"norm", Role::norm},
});

}  // namespace

template <class Enum>
std::span<const Spelling<Enum>> spellings() {
  return kTable<Enum>;
}

template <class Enum>
Enum parse_name(std::string_view text) {
  std::string lower = lower_case(text);
  if (std::is_same_v<Enum, DType> && lower.starts_with("torch.")) lower.erase(0, lower.find('.') + 1);
  std::vector<std::string_view> known;
  for (const Spelling<Enum>& spelling : spellings<Enum>()) {
    if (spelling.text == lower) return spelling.value;
    known.push_back(spelling.text);
  }
  throw ConfigError(fmt::format("unknown value {}; {}", in_quotes(text), suggestion(text, known)));
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type
#define FUSEJIT_SPELL(Enum)                             \
  template std::span<const Spelling<Enum>> spellings(); \
  template Enum parse_name(std::string_view)
// NOLINTEND(bugprone-macro-parentheses)
FUSEJIT_SPELL(DType);
FUSEJIT_SPELL(OpKind);
FUSEJIT_SPELL(Activation);
FUSEJIT_SPELL(Layout);
FUSEJIT_SPELL(EpsMode);
FUSEJIT_SPELL(ResidualBroadcast);
FUSEJIT_SPELL(QuantMode);
FUSEJIT_SPELL(Rounding);
FUSEJIT_SPELL(ScaleLayout);
FUSEJIT_SPELL(OnMiss);
FUSEJIT_SPELL(Role);

}  // namespace fusejit::detail
