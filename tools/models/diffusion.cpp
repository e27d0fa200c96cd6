// Image models. The keys and their defaults are those of the diffusers library.
#include <set>

#include "tools/models/layer_ops.hpp"

namespace fusejit::tools {
namespace {

using namespace detail;

// In both memory formats: alone, as a patched module runs it, and with each of the activations after it.
void add_group_norms(ModelOps& ops, std::string_view prefix, const std::set<std::int64_t>& channel_counts, double eps,
                     const std::set<Activation>& activations) {
  for (const std::int64_t channels : channel_counts) {
    for (const Layout layout : {Layout::channels_first, Layout::channels_last}) {
      const bool first = layout == Layout::channels_first;
      const std::string name = fmt::format("{}.{}.{}", prefix, channels, first ? "nchw" : "nhwc");
      OpSpec norm{.kind = OpKind::group_norm,
                  .shape = {kDynamic, first ? channels : kDynamic, kDynamic, first ? kDynamic : channels},
                  .tensors = {Role::weight, Role::bias},
                  .groups = ops.size("norm_num_groups", 32),
                  .layout = layout,
                  .eps = eps};
      ops.add(name, norm);
      for (const Activation activation : activations) {
        norm.activation = activation;
        ops.add(fmt::format("{}.{}", name, name_of(activation)), norm);
      }
    }
  }
}

// Most of these models end in a SiLU, whatever their blocks have.
std::set<Activation> activations_of(const ModelOps& ops) {
  return {Activation::silu, activation_in(ops, "act_fn", "silu")};
}

}  // namespace

void add_unet(ModelOps& ops) {
  const std::vector<std::int64_t> levels = ops.sizes("block_out_channels");
  // On the way up, a block's input is joined to a skip connection from its own level or the one above.
  std::set<std::int64_t> channels;
  for (std::size_t i = 0; i < levels.size(); ++i) {
    channels.insert({levels[i], 2 * levels[i], levels[i] + levels[i > 0 ? i - 1 : 0]});
  }
  add_group_norms(ops, "group_norm", channels, ops.setting<double>("norm_eps", 1e-5), activations_of(ops));
  if (ops.model().find("cross_attention_dim") == nullptr) return;
  const std::set widths(levels.begin(), levels.end());
  add_group_norms(ops, "transformer.group_norm", widths, 1e-6, {});  // Transformer2DModel never gets "norm_eps"
  for (const std::int64_t width : widths) {
    ops.add(fmt::format("layer_norm.{}", width),
            {.kind = OpKind::layer_norm, .shape = {kDynamic, kDynamic, width}, .tensors = {Role::weight, Role::bias}});
  }
}

void add_vae(ModelOps& ops) {
  const std::vector<std::int64_t> levels = ops.sizes("block_out_channels");
  add_group_norms(ops, "group_norm", {levels.begin(), levels.end()}, 1e-6, activations_of(ops));
}

}  // namespace fusejit::tools
