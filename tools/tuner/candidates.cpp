#include "tools/tuner/candidates.hpp"

#include <set>

#include "runtime/planning/render.hpp"
#include "runtime/spec/rope.hpp"
#include "runtime/support/integers.hpp"

namespace fusejit::tools {
namespace {

using namespace detail;
using kernels::kWarp;

constexpr std::int64_t kNarrowestWideRow = 8192;

void add_row_choices(std::int64_t width, int pack, std::vector<Choice>& choices) {
  for (const int packs_in_thread : {1, 2, 3, 4, 6}) {
    const std::int64_t threads = divide_up(divide_up(width, pack), packs_in_thread);
    if (threads <= kWarp) {
      const auto lanes = static_cast<int>(power_of_two_above(threads));
      for (const int block : {0, 256}) {
        choices.push_back({.pack_size = pack, .block_size = block, .row_threads = lanes});
      }
    } else if (threads <= 1024) {
      choices.push_back({.pack_size = pack, .row_threads = static_cast<int>(round_up(threads, kWarp))});
    }
  }
}

std::vector<Choice> all_choices(const OpSpec& spec, const Plan& planned) {
  std::vector<Choice> choices{{}};
  const auto size = static_cast<int>(size_of(spec.dtype));
  for (const int pack : std::set{planned.pack, 16 / size, 32 / size}) {
    if (pack < spec.shortest_pack()) continue;
    if (spec.rope && !rope_allows_pack(spec, pack)) continue;
    if (planned.width > 0 && spec.kind != OpKind::qkv) add_row_choices(planned.width, pack, choices);
    if (planned.general().schedule == Schedule::elementwise || spec.kind == OpKind::qkv) {
      for (const int block : {64, 128, 256, 512}) choices.push_back({.pack_size = pack, .block_size = block});
    }
  }
  if (planned.general().has_teams()) {
    for (const int block : {128, 256, 512}) choices.push_back({.block_size = block});
    const int wider = std::min(2 * planned.pack, 32 / size);
    if (!spec.rope || rope_allows_pack(spec, wider)) choices.push_back({.pack_size = wider});
  }
  if (planned.width >= kNarrowestWideRow || planned.general().view == View::channels_last) {
    choices.push_back({.wide_row = true});
  }
  return choices;
}

}  // namespace

std::vector<Choice> candidates_for(const OpSpec& spec, Target target) {
  std::vector<Choice> distinct;
  std::set<std::string> seen;
  for (const Choice& choice : all_choices(spec, make_plan(spec, target))) {
    const Plan plan = make_plan(spec, target, choice);
    if (seen.insert(render(spec, plan, plan.general()).source).second) distinct.push_back(choice);
  }
  return distinct;
}

}  // namespace fusejit::tools
