// The random inputs, the trials and the tuner's choices for qkv.
#include "runtime/ops/qkv/heads.hpp"
#include "tools/ops/family.hpp"
#include "tools/reference/random_inputs.hpp"

namespace fusejit::tools::qkv {
namespace {

using namespace detail;

struct Tools final : FamilyTools {
  void complete_inputs(const OpSpec& spec, HostTensors& inputs, const Draw& draw) const override {
    constexpr std::int64_t kPage = 16;
    const Dims& x_shape = inputs.at(Role::x).shape;
    const bool is_static = spec.has(Role::places);
    const std::int64_t page = is_static ? x_shape[1] + 1 : kPage;
    for (std::int64_t i = 0; is_static && i < inputs.at(Role::places).count(); ++i) {
      // No two of a sequence are the same, and every third counts from the end.
      inputs.at(Role::places).set(i, static_cast<double>(i % page - (i % 3 == 0 ? page : 0)));
    }
    for (const Role role : spec.tensors.among(kCaches)) {
      const std::int64_t blocks = is_static ? x_shape[0] : divide_up(inputs.at(Role::slots).count(), page);
      const Dims shape{blocks, page, spec.kv_heads, spec.width()};
      inputs[role] = random_tensor(dtype_of(spec, role), shape, draw.seed_for(role));
    }
    // Values that clip a few standard normal results.
    if (spec.has(Role::k_scale)) inputs.at(Role::k_scale).set(0, 0.0071);
    if (spec.has(Role::v_scale)) inputs.at(Role::v_scale).set(0, 0.0059);
  }

  [[nodiscard]] std::int64_t index_bound(const OpSpec& spec, const HostTensors& inputs, Role role) const override {
    if (!detail::qkv::kDestinations.has(role)) return FamilyTools::index_bound(spec, inputs, role);
    return product(inputs.at(*spec.tensors.among(kCaches).begin()).shape, role == Role::places ? 1 : 0, 2);
  }

  [[nodiscard]] bool counts_from_end(Role role) const override { return role == Role::places; }

  [[nodiscard]] std::int64_t touched(const OpSpec& spec, const HostTensors& inputs, Role role) const override {
    return FamilyTools::touched(spec, inputs, kCaches.has(role) ? Role::k : role);
  }

  std::vector<Dims> trial_shapes(const BoundOp& op, bool /*past_shared_memory*/, Dice& dice) const override {
    const std::int64_t full = op.capacity.sms * kElementsPerSm;
    return {draw_shape(op.spec, dice, 500), draw_shape(op.spec, dice, full / 16), draw_shape(op.spec, dice, full)};
  }

  Course course_of(const BoundOp& op, Binding& binding) const override {
    return {{"heads trailing " + plan_of(op.spec, op.target, op.choice).kernels[binding.geometry.kernel].variant}};
  }

  [[nodiscard]] std::vector<Choice> choices(const OpSpec& spec, Target /*target*/) const override {
    std::vector<Choice> choices;
    for (const int pack : packs_to_try(spec, detail::qkv::pack_of(spec, {}))) {
      for (const int block : {64, 128, 256, 512}) choices.push_back({.pack_size = pack, .block_size = block});
    }
    return choices;
  }
} constexpr kTools;

}  // namespace

constinit const FamilyTools& family_tools = kTools;

}  // namespace fusejit::tools::qkv
