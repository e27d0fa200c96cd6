// The random inputs, the trials and the tuner's choices for attention.
#include <numeric>

#include "runtime/ops/attention/stream_keys.hpp"
#include "tools/gpu/session.hpp"
#include "tools/ops/attention/counted_keys.hpp"
#include "tools/ops/family.hpp"

namespace fusejit::tools::attention {
namespace {

using namespace detail;
using detail::attention::kHeadAxis;

// Shuffled pages, with one block to spare.
HostTensor random_table(const Dims& shape, DType dtype, Dice& dice) {
  HostTensor table(dtype, shape);
  std::vector<std::int64_t> blocks(table.count() + 1);
  std::iota(blocks.begin(), blocks.end(), 0);
  for (std::int64_t i = 0; i < table.count(); ++i) {
    std::swap(blocks[i], blocks[dice.between(i, table.count())]);
    table.set(i, static_cast<double>(blocks[i]));
  }
  return table;
}

// Each row has a run of keys, which may be empty, with a few holes.
HostTensor ragged_mask(const Dims& shape, DType dtype, std::uint64_t seed, Dice& dice) {
  const bool adds = dtype != DType::bool_;
  HostTensor mask = adds ? random_tensor(dtype, shape, seed) : HostTensor(dtype, shape);
  for (std::int64_t row = 0; row < product(shape, 0, 3); ++row) {
    const std::int64_t first = dice.between(0, shape[3] / 2);
    const std::int64_t end = dice.one_in(8) ? 0 : dice.between(first, shape[3]);
    for (std::int64_t key = 0; key < shape[3]; ++key) {
      const bool counts = key >= first && key < end && !dice.one_in(20);
      if (!adds) mask.set(row * shape[3] + key, counts ? 1 : 0);
      if (adds && !counts) mask.set(row * shape[3] + key, key % 2 == 0 ? -HUGE_VAL : lowest_of(dtype));
    }
  }
  return mask;
}

HostTensor open_mask(const Dims& shape, DType dtype) {
  HostTensor mask(dtype, shape);
  if (dtype == DType::bool_) std::ranges::fill(mask.bytes, '\1');
  return mask;
}

struct Tools final : FamilyTools {
  void complete_inputs(const OpSpec& spec, HostTensors& inputs, const Draw& draw) const override {
    constexpr std::int64_t kUsualPage = 16;
    constexpr std::int64_t kRaggedProducts = 40000;  // of a query's value and a key's
    const Dims x_shape = inputs.at(Role::x).shape;
    Dice dice(draw.seed);
    const std::int64_t wanted = draw.keys.value_or(dice.between(1, 40) + kRaggedProducts / (product(x_shape) + 64));
    const bool paged = spec.has(Role::block_table);
    const std::int64_t page = !paged ? wanted : (draw.keys ? kUsualPage : dice.pick({1, 5, 16, 64}));
    const std::int64_t pages = paged ? divide_up(wanted, page) : 1;
    const DType index = draw.seed % 2 == 0 ? DType::int64 : DType::int32;
    if (paged) inputs[Role::block_table] = random_table({x_shape[0], pages}, index, dice);

    const Dims cache{x_shape[0] * pages + (paged ? 1 : 0), page, spec.kv_heads, spec.width()};
    for (const auto& [role, scale] : {std::pair{Role::k, Role::k_scale}, {Role::v, Role::v_scale}}) {
      const double spread = spec.has(scale) ? (role == Role::k ? 37 : 21) : 1;
      inputs[role] = random_tensor(dtype_of(spec, role), cache, draw.seed_for(role), spread);
      if (spec.has(scale)) inputs.at(scale).set(0, 1 / spread);
    }
    for (std::int64_t i = 0; spec.has(Role::lengths) && i < x_shape[0]; ++i) {
      const std::int64_t ragged = i % 4 == 2 ? dice.between(0, 2) : dice.between(wanted / 2, wanted);
      inputs.at(Role::lengths).set(i, static_cast<double>(draw.keys ? wanted : ragged));
    }
    if (!spec.has(Role::mask)) return;
    const auto maybe = [&](std::int64_t size) { return dice.one_in(2) ? size : 1; };
    const DType dtype = dtype_of(spec, Role::mask);
    inputs[Role::mask] =
        draw.keys ? open_mask({x_shape[0], 1, x_shape[1], pages * page}, dtype)
                  : ragged_mask({maybe(x_shape[0]), maybe(x_shape[kHeadAxis]), maybe(x_shape[1]), pages * page}, dtype,
                                draw.seed_for(Role::mask), dice);
  }

  void poison_unread(const OpSpec& spec, HostTensors& inputs) const override {
    const std::vector<bool> read = heads_read(spec, inputs);
    for (const Role role : {Role::k, Role::v}) {
      HostTensor& cache = inputs.at(role);
      const std::size_t bytes = spec.width() * size_of(cache.dtype);
      for (std::size_t i = 0; i < read.size(); ++i) {
        if (!read[i]) cache.bytes.replace(i * bytes, bytes, bytes, static_cast<char>(DeviceBuffer::kPoison));
      }
    }
  }

  [[nodiscard]] Dims shape_with(const OpSpec& spec, std::int64_t size) const override {
    return with_whole_groups(spec, FamilyTools::shape_with(spec, size));
  }

  [[nodiscard]] bool is_batch_invariant(const OpSpec& /*spec*/) const override { return false; }

  [[nodiscard]] std::int64_t index_bound(const OpSpec& spec, const HostTensors& inputs, Role role) const override {
    const Dims& cache = inputs.at(Role::k).shape;
    if (role == Role::block_table) return cache[0];
    return cache[1] * (spec.has(Role::block_table) ? inputs.at(Role::block_table).shape[1] : 1);
  }

  [[nodiscard]] std::int64_t touched(const OpSpec& spec, const HostTensors& inputs, Role role) const override {
    if (role != Role::k && role != Role::v) return FamilyTools::touched(spec, inputs, role);
    return std::ranges::count(heads_read(spec, inputs), true) * spec.width();
  }

  // One query, which gets the longest cache; a few sequences; and enough queries for several units.
  std::vector<Dims> trial_shapes(const BoundOp& op, bool /*past_shared_memory*/, Dice& dice) const override {
    std::vector<Dims> shapes;
    for (const Dims& sizes : {Dims{1, 1}, Dims{dice.between(3, 5), dice.between(1, 2)}, Dims{1, dice.between(3, 16)}}) {
      Dims shape = op.spec.shape;
      for (int axis = 0; axis <= kHeadAxis; ++axis) {
        if (shape[axis] == kDynamic) shape[axis] = axis < kHeadAxis ? sizes[axis] : dice.between(1, 9);
      }
      shapes.push_back(with_whole_groups(op.spec, shape));
    }
    return shapes;
  }

  Course course_of(const BoundOp& op, Binding& binding) const override {
    const auto& arguments = binding.as<kernels::AttentionArguments>();
    const std::string path = "stream_keys ";
    return {{path + plan_of(op.spec, op.target, op.choice).kernels[binding.geometry.kernel].variant,
             path + std::string(name_of(arguments.link))},
            arguments.unit_rows > kernels::kRowTile ? "many rows" : "few rows"};
  }

  [[nodiscard]] std::vector<Choice> choices(const OpSpec& /*spec*/, Target /*target*/) const override {
    return {{.block_size = 128}, {.block_size = 256}, {.block_size = 384}};
  }

 private:
  static Dims with_whole_groups(const OpSpec& spec, Dims shape) {
    shape[kHeadAxis] = round_up(shape[kHeadAxis], spec.kv_heads);
    return shape;
  }

  // For each head of each place in the caches, whether it counts for some query.
  static std::vector<bool> heads_read(const OpSpec& spec, const HostTensors& inputs) {
    const Dims& x_shape = inputs.at(Role::x).shape;
    std::vector<bool> read(product(inputs.at(Role::k).shape, 0, 3));
    for (std::int64_t row = 0; row < product(x_shape, 0, 3); ++row) {
      const std::int64_t kv_head = row % x_shape[kHeadAxis] / (x_shape[kHeadAxis] / spec.kv_heads);
      for (const CountedKey& key : counted_keys(spec, inputs, row)) read[key.place * spec.kv_heads + kv_head] = true;
    }
    return read;
  }
} constexpr kTools;

}  // namespace

constinit const FamilyTools& family_tools = kTools;

}  // namespace fusejit::tools::attention
