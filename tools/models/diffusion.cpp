// Image models. The keys are those of the diffusers library.
#include <algorithm>
#include <array>
#include <set>

#include "tools/models/layer_ops.hpp"

namespace fusejit::tools {
namespace {

using namespace detail;

// The blocks whose norms follow from "block_out_channels" and "norm_num_groups".
constexpr auto kUsualBlocks = std::to_array<std::string_view>(
    {"DownBlock2D", "AttnDownBlock2D", "CrossAttnDownBlock2D", "SimpleCrossAttnDownBlock2D", "ResnetDownsampleBlock2D",
     "DownEncoderBlock2D", "AttnDownEncoderBlock2D", "UpBlock2D", "AttnUpBlock2D", "CrossAttnUpBlock2D",
     "SimpleCrossAttnUpBlock2D", "ResnetUpsampleBlock2D", "UpDecoderBlock2D", "AttnUpDecoderBlock2D"});

struct GroupNorms {
  std::set<std::int64_t> channel_counts;
  double eps = 0;
  std::set<Activation> activations{};
  std::string_view groups_key = "norm_num_groups";
};

// In both memory formats: alone, as a patched module runs it, and with each of the activations after it.
void add_group_norms(ModelOps& ops, std::string_view prefix, const GroupNorms& norms) {
  if (ops.is_null(norms.groups_key)) {
    ops.leave_out(fmt::format("{}.*", prefix),
                  fmt::format("{} is null, so each block picks its own groups", in_quotes(norms.groups_key)));
    return;
  }
  for (const std::int64_t channels : norms.channel_counts) {
    for (const Layout layout : {Layout::channels_first, Layout::channels_last}) {
      const bool first = layout == Layout::channels_first;
      const std::string name = fmt::format("{}.{}.{}", prefix, channels, first ? "nchw" : "nhwc");
      OpSpec norm{.kind = OpKind::group_norm,
                  .shape = {kDynamic, first ? channels : kDynamic, kDynamic, first ? kDynamic : channels},
                  .tensors = {Role::weight, Role::bias},
                  .groups = ops.size(norms.groups_key),
                  .layout = layout,
                  .eps = norms.eps};
      ops.add(name, norm);
      for (const Activation activation : norms.activations) {
        norm.activation = activation;
        ops.add(fmt::format("{}.{}", name, name_of(activation)), norm);
      }
    }
  }
}

// Most of these models end in a SiLU, whatever their blocks have.
std::set<Activation> activations_of(const ModelOps& ops) {
  return {Activation::silu, activation_named("act_fn", ops.setting<std::string>("act_fn", "silu"))};
}

void leave_out_norms_of(ModelOps& ops, std::string_view key, std::string_view value) {
  ops.leave_out(fmt::format("the norms that come with {}: {}", in_quotes(key), in_quotes(value)),
                "init does not know them");
}

// `usual` has the values that bring no norms of their own. Nor does null.
void leave_out_unless(ModelOps& ops, std::string_view key, const std::set<std::string>& usual) {
  const auto value = ops.setting<std::string>(key, "");
  if (!value.empty() && !usual.contains(value)) leave_out_norms_of(ops, key, value);
}

void leave_out_unusual_parts(ModelOps& ops) {
  for (const char* key : {"down_block_types", "up_block_types"}) {
    for (const std::string& block : ops.setting<std::vector<std::string>>(key, std::vector<std::string>{})) {
      if (std::ranges::count(kUsualBlocks, block) == 0) leave_out_norms_of(ops, key, block);
    }
  }
  leave_out_unless(ops, "mid_block_type",
                   {"UNetMidBlock2D", "UNetMidBlock2DCrossAttn", "UNetMidBlock2DSimpleCrossAttn"});
  leave_out_unless(ops, "resnet_time_scale_shift", {"default", "scale_shift"});
  leave_out_unless(ops, "addition_embed_type", {"text_time"});
  leave_out_unless(ops, "encoder_hid_dim_type", {"text_proj", "text_image_proj"});
  leave_out_unless(ops, "cross_attention_norm", {});
  for (const ProductInput& input : ops.quantization().inputs) {
    ops.leave_out("*." + input.name, "init writes no quantizers for diffusion models");
  }
}

void add_unet(ModelOps& ops) {
  const std::vector<std::int64_t> levels = ops.sizes("block_out_channels");
  // On the way up, a block's input is joined to a skip connection from its own level or the one above.
  std::set<std::int64_t> channels;
  for (std::size_t i = 0; i < levels.size(); ++i) {
    channels.insert({levels[i], 2 * levels[i], levels[i] + levels[i > 0 ? i - 1 : 0]});
  }
  const auto eps = ops.setting<double>("norm_eps");
  add_group_norms(ops, "group_norm", {channels, eps, activations_of(ops)});
  // Only the middle block's attention gets this key.
  if (ops.size("attn_norm_num_groups", 0) > 0) {
    add_group_norms(ops, "attn.group_norm", {{levels.back()}, eps, {}, "attn_norm_num_groups"});
  }
  leave_out_unusual_parts(ops);
}

void add_conditional_unet(ModelOps& ops) {
  add_unet(ops);
  const std::vector<std::int64_t> levels = ops.sizes("block_out_channels");
  const std::set widths(levels.begin(), levels.end());
  add_group_norms(ops, "transformer.group_norm", {widths, 1e-6});  // Transformer2DModel never gets "norm_eps"
  for (const std::int64_t width : widths) {
    ops.add(fmt::format("layer_norm.{}", width),
            {.kind = OpKind::layer_norm, .shape = {kDynamic, kDynamic, width}, .tensors = {Role::weight, Role::bias}});
  }
}

void add_vae(ModelOps& ops) {
  const std::vector<std::int64_t> levels = ops.sizes("block_out_channels");
  add_group_norms(ops, "group_norm", {{levels.begin(), levels.end()}, 1e-6, activations_of(ops)});
  leave_out_unusual_parts(ops);
}

constexpr auto kDiffusionModels = std::to_array<Family>({
    {"UNet2DConditionModel", add_conditional_unet,
     R"({"block_out_channels": [320, 640, 1280, 1280], "norm_num_groups": 32, "norm_eps": 1e-5})"},
    {"UNet2DModel", add_unet,
     R"({"block_out_channels": [224, 448, 672, 896], "norm_num_groups": 32, "norm_eps": 1e-5})"},
    {"AutoencoderKL", add_vae, R"({"block_out_channels": [64], "norm_num_groups": 32})"},
});

}  // namespace

constinit const std::span<const Family> diffusion_models = kDiffusionModels;

}  // namespace fusejit::tools
