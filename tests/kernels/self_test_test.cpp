#include <set>

#include "cache/folder.hpp"
#include "runtime/compiling/compiler.hpp"
#include "runtime/compiling/sources.hpp"
#include "runtime/planning/render.hpp"
#include "tests/kernels/harness.hpp"
#include "tests/support/messages.hpp"
#include "tools/trials/trials.hpp"

namespace fusejit::tests {
namespace {

template <class Enum>
void check_all_in(const std::set<Enum>& found) {
  for (const Enum value : detail::values_of<Enum>()) {
    CHECK_MESSAGE(found.contains(value), std::string(detail::name_of(value)));
  }
}

}  // namespace

TEST_SUITE_BEGIN("self-test");

TEST_CASE("the sample has every schedule, step and format") {
  std::set<std::string> headers;
  std::set<DType> dtypes;
  std::set<QuantMode> modes;
  std::set<ScaleLayout> layouts;
  for (const OpSpec& spec : tools::sample_specs()) {
    for (const detail::Program& program : render_all(spec, detail::Target{90})) {
      for (const detail::SourceFile& header : program.headers) headers.insert(header.name);
    }
    for (const Role role : spec.tensors) dtypes.insert(dtype_of(spec, role));
    if (spec.quant) modes.insert(spec.quant->mode);
    layouts.insert(spec.scale_layout());
  }
  for (const detail::EmbeddedFile& file : detail::embedded_templates()) {
    if (!file.name.starts_with("fusejit/ops/") && !file.name.starts_with("fusejit/steps/")) continue;
    CHECK_MESSAGE(headers.contains(std::string(file.name)), std::string(file.name));
  }
  dtypes.insert({DType::int32, DType::int64});  // indices are drawn in either
  check_all_in(dtypes);
  check_all_in(modes);
  check_all_in(layouts);
}

TEST_CASE("the self-test passes, and fails once a kernel is wrong") {
  const TempDir dir;
  const ScopedEnv strict("FUSEJIT_ON_MISS", "fail");
  const std::vector<std::string> self_test{"doctor",   "--self-test",       "--cache-dir",
                                           dir.path(), "--op=to_int8_away", "--op=softcap"};
  check_command(self_test, 0, {"launches of elementwise", "2 of 2 ops agree with float64"});

  // Each of an op's kernels is replaced by one that takes the same arguments, but writes fp8 codes.
  const detail::Target target = detail::device_of(primary_context(0)).target;
  const std::vector<detail::Program> right = render_all(named_spec("to_int8_away"), target);
  const std::vector<detail::Program> wrong = render_all(named_spec("to_e4m3"), target);
  const cache::Folder folder(dir.path());
  for (std::size_t i = 0; i < right.size(); ++i) {
    const detail::Binary binary = detail::compile(wrong.at(i));
    folder.publish(to_cache_entry(right[i], detail::Key(right[i]), binary), 1 << 30);
  }
  check_command(self_test, 1, {"FAILED to_int8_away: on [", "1 of 2 ops agree"});
}

TEST_SUITE_END();

}  // namespace fusejit::tests
