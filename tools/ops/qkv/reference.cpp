// An op of the row pipeline for each kind of head, and then a scatter. A place of a cache that no token goes to must be
// as it was, and a place that several go to is not judged.
#include <limits>
#include <optional>

#include "tools/ops/family.hpp"

namespace fusejit::tools::qkv {
namespace {

// How one output of qkv comes about.
struct Origin {
  Role output;
  Role source;
  std::optional<Role> weight{};
  std::optional<Role> scale{};
};

constexpr std::array kOrigins{
    Origin{Role::y, Role::x, Role::weight},
    Origin{Role::k_out, Role::k, Role::k_weight},
    Origin{Role::k_cache, Role::k, Role::k_weight, Role::k_scale},
    Origin{Role::v_cache, Role::v, std::nullopt, Role::v_scale},
};

// The input `slots`, or those that `places` stand for, with -1 for a place that is out of range.
HostTensor slots_of(const HostTensors& inputs) {
  if (inputs.contains(Role::slots)) return inputs.at(Role::slots);
  const HostTensor& places = inputs.at(Role::places);
  const auto page =
      static_cast<double>(inputs.at(inputs.contains(Role::k_cache) ? Role::k_cache : Role::v_cache).shape[1]);
  HostTensor slots(DType::int64, places.shape);
  for (std::int64_t token = 0; token < places.count(); ++token) {
    const std::int64_t sequence = token / inputs.at(Role::x).shape[1];
    const double place = places.get(token) + (places.get(token) < 0 ? page : 0);
    slots.set(token, place < 0 || place >= page ? -1 : static_cast<double>(sequence) * page + place);
  }
  return slots;
}

// The queries of a token whose place is out of range are NaN, as those of an x of NaN are.
void lose_misplaced(const HostTensor& slots, HostTensor& x) {
  const std::int64_t values = x.shape[2] * x.shape[3];
  for (std::int64_t i = 0; i < x.count(); ++i) {
    if (slots.get(i / values) < 0) x.set(i, std::numeric_limits<double>::quiet_NaN());
  }
}

// The op whose y is that output, or the rows that go into it.
struct PlainOp {
  OpSpec spec;
  HostTensors inputs;

  PlainOp(const OpSpec& qkv, const HostTensors& given, const Origin& origin)
      : spec{.dtype = qkv.dtype, .shape = given.at(origin.source).shape, .tensors = {Role::y}} {
    const auto take = [&](Role role, std::optional<Role> from) {
      if (!from || !qkv.has(*from)) return;
      spec.tensors.add(role);
      inputs[role] = given.at(*from);
    };
    take(Role::x, origin.source);
    if (origin.output == Role::y && qkv.has(Role::places)) lose_misplaced(slots_of(given), inputs.at(Role::x));
    take(Role::weight, origin.weight);
    take(Role::static_scale, origin.scale);
    if (spec.has(Role::weight)) {
      spec.kind = OpKind::rms_norm;
      spec.eps = qkv.eps;
      spec.weight_offset = qkv.weight_offset;
      spec.round_before_weight = qkv.round_before_weight;
      spec.per_head_params = qkv.per_head_params;
    }
    if (origin.source != Role::v) {
      spec.rope = qkv.rope;
      for (const Role role : {Role::cos, Role::sin, Role::positions}) take(role, role);
    }
    if (const DType dtype = dtype_of(qkv, origin.output); detail::is_code(dtype)) spec.quant = Quant{.dtype = dtype};
  }
};

// Which tokens go to which places of a cache.
class Slots {
 public:
  Slots(const HostTensors& inputs, const HostTensor& cache)
      : slots_(slots_of(inputs)),
        arrivals_(cache.shape[0] * cache.shape[1]),
        place_bytes_(cache.shape[2] * cache.shape[3] * size_of(cache.dtype)) {
    for (std::int64_t token = 0; token < slots_.count(); ++token) {
      if (const auto place = place_of(token)) ++arrivals_[*place];
    }
  }

  [[nodiscard]] bool is_alone(std::int64_t token) const {
    const auto place = place_of(token);
    return place && arrivals_[*place] == 1;
  }

  void scatter(const HostTensor& rows, HostTensor& cache) const {
    for (std::int64_t token = 0; token < slots_.count(); ++token) {
      if (const auto place = place_of(token)) copy(rows, token, cache, *place);
    }
  }

  void gather(const HostTensor& cache, HostTensor& rows) const {
    for (std::int64_t token = 0; token < slots_.count(); ++token) {
      if (const auto place = place_of(token)) copy(cache, *place, rows, token);
    }
  }

  void check_untouched(const HostTensor& before, const HostTensor& after, Accuracy& accuracy) const {
    constexpr double kWrong = std::numeric_limits<double>::infinity();
    for (std::size_t at = 0; at < after.bytes.size(); ++at) {
      if (after.bytes[at] == before.bytes[at] || arrivals_[at / place_bytes_] != 0) continue;
      const auto index = static_cast<std::int64_t>(at / size_of(after.dtype));
      accuracy.include(index, {after.get(index), before.get(index), kWrong, kWrong});
    }
  }

 private:
  [[nodiscard]] std::optional<std::int64_t> place_of(std::int64_t token) const {
    const double slot = slots_.get(token);
    if (slot < 0 || slot >= static_cast<double>(arrivals_.size())) return std::nullopt;
    return static_cast<std::int64_t>(slot);
  }

  void copy(const HostTensor& from, std::int64_t from_row, HostTensor& to, std::int64_t to_row) const {
    from.bytes.copy(&to.bytes[to_row * place_bytes_], place_bytes_, from_row * place_bytes_);
  }

  HostTensor slots_;
  std::vector<int> arrivals_;  // at each place
  std::size_t place_bytes_;
};

HostTensors compute(const OpSpec& spec, const HostTensors& inputs) {
  HostTensors outputs;
  for (const Origin& origin : kOrigins) {
    if (!spec.has(origin.output)) continue;
    const PlainOp op(spec, inputs, origin);
    const HostTensor rows = compute_reference(op.spec, op.inputs).at(Role::y);
    const bool is_cache = detail::kCaches.has(origin.output);
    HostTensor& output = outputs[origin.output] = is_cache ? inputs.at(origin.output) : rows;
    if (is_cache) Slots(inputs, output).scatter(rows, output);
  }
  return outputs;
}

Verdict judge(const OpSpec& spec, const HostTensors& inputs, const HostTensors& outputs, const RowFilter& /*wanted*/) {
  Verdict verdict;
  for (const Origin& origin : kOrigins) {
    if (!spec.has(origin.output)) continue;
    const PlainOp op(spec, inputs, origin);
    const HostTensor& got = outputs.at(origin.output);
    if (!detail::kCaches.has(origin.output)) {
      verdict[origin.output] = check_against_reference(op.spec, op.inputs, {{Role::y, got}})[Role::y];
      continue;
    }
    const Slots slots(inputs, got);
    HostTensors rows{{Role::y, {got.dtype, op.spec.shape}}};
    slots.gather(got, rows[Role::y]);
    const auto has_place = [&](std::int64_t head) { return slots.is_alone(head / spec.kv_heads); };
    Accuracy& accuracy = verdict[origin.output] = check_against_reference(op.spec, op.inputs, rows, has_place)[Role::y];
    slots.check_untouched(inputs.at(origin.output), got, accuracy);
  }
  return verdict;
}

constexpr Reference kReference{compute, judge};

}  // namespace

constinit const Reference& reference = kReference;

}  // namespace fusejit::tools::qkv
