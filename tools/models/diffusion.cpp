// Image models. The keys and their defaults are those of the diffusers library.
#include <set>

#include "tools/models/families.hpp"

namespace fusejit::tools {
namespace {

using namespace detail;

// In both memory formats: alone, as a patched module runs it, and with the SiLU that follows it in a block.
void add_group_norms(ModelOps& ops, const std::set<std::int64_t>& channel_counts, double eps) {
  for (const std::int64_t channels : channel_counts) {
    for (const Layout layout : {Layout::channels_first, Layout::channels_last}) {
      const bool first = layout == Layout::channels_first;
      const std::string name = fmt::format("group_norm.{}.{}", channels, first ? "nchw" : "nhwc");
      OpSpec norm{.kind = OpKind::group_norm,
                  .shape = {kDynamic, first ? channels : kDynamic, kDynamic, first ? kDynamic : channels},
                  .tensors = {Role::weight, Role::bias},
                  .groups = ops.size("norm_num_groups", 32),
                  .layout = layout,
                  .eps = eps};
      ops.add(name, norm);
      norm.activation = Activation::silu;
      ops.add(name + ".silu", norm);
    }
  }
}

}  // namespace

void add_unet(ModelOps& ops) {
  const std::vector<std::int64_t> levels = ops.sizes("block_out_channels");
  // On the way up, a block's input is joined to a skip connection from its own level or the one above.
  std::set<std::int64_t> channels;
  for (std::size_t i = 0; i < levels.size(); ++i) {
    channels.insert({levels[i], 2 * levels[i], levels[i] + levels[i > 0 ? i - 1 : 0]});
  }
  add_group_norms(ops, channels, ops.setting<double>("norm_eps", 1e-5));
  if (ops.model().find("cross_attention_dim") == nullptr) return;
  for (const std::int64_t width : std::set(levels.begin(), levels.end())) {
    ops.add(fmt::format("layer_norm.{}", width),
            {.kind = OpKind::layer_norm, .shape = {kDynamic, kDynamic, width}, .tensors = {Role::weight, Role::bias}});
  }
}

void add_vae(ModelOps& ops) {
  const std::vector<std::int64_t> levels = ops.sizes("block_out_channels");
  add_group_norms(ops, {levels.begin(), levels.end()}, 1e-6);
}

}  // namespace fusejit::tools
