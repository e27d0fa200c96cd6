#include <cmath>

#include "tests/kernels/coverage.hpp"

namespace fusejit::tests {
namespace {

struct RowSettings {
  double uniform;
  double temperature;
  double top_k;
  double top_p;
  double min_p;
};

OpSpec sampler_for(DType dtype) {
  OpSpec spec = named_spec("sample.rows");
  spec.dtype = dtype;
  return spec;
}

// The same logits in a row for each of the settings.
HostTensors rows_of(DType dtype, const std::vector<double>& logits, const std::vector<RowSettings>& settings) {
  const std::int64_t rows = std::ssize(settings);
  HostTensors inputs{{Role::x, {dtype, {rows, std::ssize(logits)}}}};
  for (std::int64_t i = 0; i < rows * std::ssize(logits); ++i) inputs.at(Role::x).set(i, logits[i % logits.size()]);
  for (const auto& [role, member] : {std::pair{Role::uniform, &RowSettings::uniform},
                                     {Role::row_temperature, &RowSettings::temperature},
                                     {Role::row_top_k, &RowSettings::top_k},
                                     {Role::row_top_p, &RowSettings::top_p},
                                     {Role::row_min_p, &RowSettings::min_p}}) {
    HostTensor& tensor = inputs[role] = {role == Role::row_top_k ? DType::int64 : DType::f32, {rows}};
    for (std::int64_t row = 0; row < rows; ++row) tensor.set(row, settings[row].*member);
  }
  return inputs;
}

// Both the kernel and the reference must give the tokens, and the judge must refuse their neighbours.
void check_tokens(const std::vector<double>& logits, const std::vector<RowSettings>& settings,
                  const std::vector<double>& wanted) {
  const OpSpec spec = sampler_for(DType::f32);
  const HostTensors inputs = rows_of(spec.dtype, logits, settings);
  HostTensors outputs = run(spec, inputs);
  CHECK(values_of(outputs.at(Role::y)) == wanted);
  CHECK(values_of(tools::compute_reference(spec, inputs).at(Role::y)) == wanted);
  CHECK(inaccuracy(spec, inputs, outputs) == "");
  for (std::int64_t row = 0; row < std::ssize(wanted); ++row) outputs.at(Role::y).set(row, wanted[row] + 1);
  CHECK(tools::check_against_reference(spec, inputs, outputs).at(Role::y).inexact == std::ssize(wanted));
}

}  // namespace

TEST_SUITE_BEGIN("sampling");

TEST_CASE("sample passes the trials") {
  const Paths paths = try_all(named_specs_of(OpKind::sample), false);
  check_covered(paths, {"pick_tokens"}, {"drawing", "argmax", "none"});
  if (has_clusters()) check_covered(paths, {"pick_tokens"}, {"cluster"});
}

TEST_CASE("random mixes of sample's options pass the trials" * doctest::skip(!on_real_gpu())) {
  try_all(random_specs_of(OpKind::sample, 16), false);
}

TEST_CASE("each setting keeps the tokens that it should, and all of a tie") {
  std::vector<double> logits{0.1, 0.4, 0, 0.2, 0.05, 0.2, 0.05};
  for (double& logit : logits) logit = std::log(logit);
  check_tokens(logits,
               {{0, 1, 0, 1, 0},
                {0.55, 1, 0, 1, 0},
                {0.99, 1, 0, 1, 0},
                {0.99, 0, 0, 1, 0},
                {0.6, 0.5, 0, 1, 0},
                {0.99, 1, 1, 1, 0},
                {0.99, 1, 2, 1, 0},
                {0.01, 1, 3, 1, 0},
                {0.01, 1, 4, 1, 0},
                {0.99, 1, 0, 0.39, 0},
                {0.99, 1, 0, 0.41, 0},
                {0.01, 1, 0, 0.81, 0},
                {0.99, 1, 3, 0.49, 0},
                {0.01, 1, 0, 1, 0.24},
                {0.01, 1, 0, 1, 0.26},
                {0.99, 1, 5, 1, 0.51}},
               {0, 3, 6, 1, 1, 1, 5, 1, 0, 1, 5, 0, 1, 0, 1, 1});
}

TEST_CASE("values that are not finite, and settings out of range, give the documented tokens") {
  const std::vector<RowSettings> any{{0.9, 0, 0, 1, 0}, {0.9, 1, 0, 0.5, 0}, {0.9, 1, 2, 1, 0}};
  check_tokens({1, HUGE_VAL, -NAN, NAN, 2}, any, {2, 2, 2});
  check_tokens({1, 2, HUGE_VAL, 3, HUGE_VAL}, any, {2, 2, 2});
  check_tokens({-HUGE_VAL, -HUGE_VAL, -HUGE_VAL}, any, {0, 0, 0});
  check_tokens({-1000, -0.0, 0.0}, any, {1, 2, 2});
  check_tokens({-HUGE_VAL, 0, 1, 0, -HUGE_VAL},
               {{NAN, 1, 0, 1, 0},
                {-1, 1, 0, 1, 0},
                {1, 1, 0, 1, 0},
                {HUGE_VAL, 1, 4, 1, 0},
                {0.9, NAN, 0, 1, 0},
                {0.9, -1, 0, 1, 0},
                {0.9, 1e-40, 0, 1, 0},
                {0.7, HUGE_VAL, 0, 1, 0},
                {0.9, 1, -1, 1, 0},
                {0.9, 1, 0x1p32 + 1, 1, 0},
                {0.9, 1, 0, NAN, 0},
                {0.9, 1, 0, 2, 0},
                {0.9, 1, 0, -1, 0},
                {0.9, 1, 0, 1, NAN},
                {0.9, 1, 0, 1, -1},
                {0.9, 1, 0, 1, 2}},
               {1, 1, 3, 3, 2, 2, 2, 3, 3, 3, 3, 3, 2, 3, 3, 2});
}

TEST_CASE("a search cuts exactly between neighbouring floats") {
  for (const float first : {-7.0F, -1e-43F, 0.0F, 1.0F, 1e20F}) {
    std::vector<double> logits{first};
    while (logits.size() < 699) logits.push_back(std::nextafter(static_cast<float>(logits.back()), HUGE_VALF));
    logits.push_back(2 * logits.back() + 20);
    // At this temperature all weigh the same, so a number below 1 / 700 draws the least that is kept.
    INFO(first);
    check_tokens(logits, {{1e-4, 1e30, 401, 1, 0}, {1e-4, 1e30, 699, 1, 0}, {1e-4, 1e30, 0, 0.501, 0}}, {299, 1, 349});
  }
}

TEST_CASE("hard rows agree with float64, and have the same token alone as in a batch") {
  const std::int64_t width = on_real_gpu() ? 151937 : 1501;
  const HostTensor normal = tools::random_tensor(DType::f32, {width}, 1);
  const std::vector<std::function<double(std::int64_t)>> kinds{
      [&](std::int64_t) { return -3.0; },
      [&](std::int64_t i) { return std::round(normal.get(i) / 2); },
      [&](std::int64_t i) { return 0.01 * normal.get(i); },
      [&](std::int64_t i) { return 3 * normal.get(i) - 110; },
      [&](std::int64_t i) { return normal.get(i) - 2 * std::log(i + 1); },
      [&](std::int64_t i) { return i % 499 == 7 ? normal.get(i) : -HUGE_VAL; },
      [&](std::int64_t i) { return normal.get(i) * 1e4; },
      [&](std::int64_t i) { return i == 77 ? 1 : std::ldexp(normal.get(i), -static_cast<int>(i % 150)); },
      [&](std::int64_t i) { return i == 77 ? 9 : 5 + 1e-6 * normal.get(i); }};
  const std::vector<RowSettings> settings{{0.37, 1, 50, 0.9, 0}, {0.99, 0.7, 0, 0.9, 0}, {0.5, 1, 1000, 0.5, 0.01},
                                          {0.81, 2, 190, 1, 0},  {0.1, 1e30, 0, 0.7, 0}, {0.6, 1, 0, 1, 0.1}};
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32}) {
    const OpSpec spec = sampler_for(dtype);
    for (std::size_t kind = 0; kind < kinds.size(); ++kind) {
      INFO(std::string(detail::name_of(dtype)), ", kind ", kind);
      std::vector<double> logits(width);
      for (std::int64_t i = 0; i < width; ++i) logits[i] = kinds[kind](i);
      const HostTensors inputs = rows_of(dtype, logits, settings);
      const HostTensors outputs = run(spec, inputs);
      CHECK(inaccuracy(spec, inputs, outputs) == "");
      const auto row = static_cast<std::int64_t>(kind % settings.size());
      CHECK(run(spec, rows_of(dtype, logits, {settings[row]})).at(Role::y).get(0) == outputs.at(Role::y).get(row));
    }
  }
}

TEST_SUITE_END();

}  // namespace fusejit::tests
