#include "runtime/spec/tuning.hpp"

#include <bit>

#include "runtime/ops/family.hpp"
#include "runtime/spec/config.hpp"
#include "runtime/spec/entry_json.hpp"
#include "runtime/spec/file_turn.hpp"
#include "runtime/spec/json_text.hpp"
#include "runtime/spec/rope.hpp"
#include "runtime/spec/scalars.hpp"

namespace fusejit::detail {
namespace {

constexpr int kTuningVersion = 1;

bool is_pinned(const OpSpec& spec) { return pinned_choice(spec) != Choice{}; }

Choice read_choice(const JsonObject& object, OpSpec spec) {
  Choice choice;
  read_keys(object, choice);
  spec.launch = {choice.pack_size, choice.block_size};
  check_pins(spec);
  const int threads = choice.row_threads;
  if (threads < 0 || threads > 1024 ||
      (threads % kernels::kWarp != 0 && !std::has_single_bit(static_cast<unsigned>(threads)))) {
    refuse_key("row_threads", "is {}; it should be a power of two or a multiple of 32, up to 1024", threads);
  }
  return choice;
}

Json to_tuned_op(Target target, const std::string& key, const Choice& choice) {
  return {{"target", target.name()}, {"op", Json::parse(key)}, {"choice", to_value(choice)}};
}

// Returns the target and the op's tuning_key().
std::pair<Target, std::string> read_tuned_op(const JsonObject& entry, Tuning& tuning) {
  entry.allow_only({"target", "op", "choice"});
  std::string target;
  entry.require("target", target);
  for (const char* key : {"op", "choice"}) {
    if (entry.find(key) == nullptr) refuse_key(key, "is required");
  }
  OpSpec spec;
  Choice choice;
  entry.enter("op", [&](const JsonObject& op) { spec = read_op(op); });
  entry.enter("choice", [&](const JsonObject& object) { choice = read_choice(object, spec); });
  if (tuning.choice_for(spec, parse_target(target)) != Choice{}) {
    refuse_key("op", "has a \"launch\" of its own, or the same kernels as an earlier op");
  }
  tuning.set(spec, parse_target(target), choice);
  return {parse_target(target), tuning_key(spec)};
}

struct TuningFile {
  Tuning tuning;
  std::map<std::pair<Target, std::string>, std::size_t> positions;  // in the list
};

TuningFile parse_tuning(std::string_view bytes, const std::filesystem::path& path) {
  TuningFile file;
  within(path.string(), [&] {
    const Json value = parse_json(normalize_text(bytes));
    const JsonObject root(value);
    int version = 0;
    root.require("version", version);
    if (version != kTuningVersion) {
      refuse_key("version", "is {}; this release reads version {}", version, kTuningVersion);
    }
    root.allow_only({"version", "tuned"});
    const Json* list = root.find("tuned");
    if (list == nullptr || !list->is_array()) refuse_key("tuned", "is required, and should be a list");
    for (std::size_t i = 0; i < list->size(); ++i) {
      within(fmt::format("tuned[{}]", i),
             [&] { file.positions[read_tuned_op(JsonObject((*list)[i]), file.tuning)] = i; });
    }
  });
  return file;
}

std::string tuning_bytes(const FileTurn& turn) {
  const std::string bytes = turn.read();
  return bytes.empty() ? Tuning().text() : bytes;
}

}  // namespace

Choice pinned_choice(const OpSpec& spec) { return {spec.launch.pack_size, spec.launch.block_size}; }

std::string tuning_key(const OpSpec& spec) {
  OpSpec plain = family_of(spec.kind).simplest(without_scalars(spec));
  plain.name.clear();
  plain.pdl = true;
  if (spec.param_dtype == spec.dtype || !spec.tensors.among(kOfParamDType).any()) plain.param_dtype.reset();
  if (spec.input_bias_dtype == spec.dtype || !spec.has(Role::input_bias)) plain.input_bias_dtype.reset();
  if (spec.residual_dtype == spec.dtype || !spec.has(Role::residual)) plain.residual_dtype.reset();
  if (spec.expert_weights_dtype == spec.dtype || !spec.has(Role::expert_weights)) plain.expert_weights_dtype.reset();
  if (spec.y_dtype == spec.dtype) plain.y_dtype.reset();
  if (spec.rope) {
    const Rotation rotation = rotation_of(spec);
    plain.rope = {rotation.style,      rotation.head, rotation.dims, spec.rope->offset, dtype_of(spec, Role::cos),
                  rotation.full_tables};
  }
  // The two layouts have the same kernels.
  if (plain.scale_layout() == ScaleLayout::column_major) plain.quant->scale_layout = ScaleLayout::row_major;
  return compact(to_entry(plain));
}

Tuning Tuning::read(const std::filesystem::path& path) {
  return parse_tuning(read_bytes(path, kMaxConfigBytes), path).tuning;
}

Choice Tuning::choice_for(const OpSpec& spec, Target target) const {
  if (is_pinned(spec) || choices_.empty()) return pinned_choice(spec);
  const auto found = choices_.find({target, tuning_key(spec)});
  return found != choices_.end() ? found->second : Choice{};
}

void Tuning::set(const OpSpec& spec, Target target, const Choice& choice) {
  if (choice == Choice{}) {
    choices_.erase({target, tuning_key(spec)});
  } else {
    choices_[{target, tuning_key(spec)}] = choice;
  }
}

std::string Tuning::text() const {
  Json tuned = Json::array();
  for (const auto& [key, choice] : choices_) tuned.push_back(to_tuned_op(key.first, key.second, choice));
  return lay_out({{"version", kTuningVersion}, {"tuned", tuned}});
}

void prepare_tuning_file(const std::filesystem::path& path) {
  const FileTurn turn(path);
  const std::string bytes = tuning_bytes(turn);
  parse_tuning(bytes, path);
  turn.write(bytes);
}

void store_choice(const std::filesystem::path& path, const OpSpec& spec, Target target, const Choice& choice) {
  const FileTurn turn(path);
  const std::string bytes = tuning_bytes(turn);
  const TuningFile file = parse_tuning(bytes, path);
  if (file.tuning.choice_for(spec, target) == choice) return;
  JsonText text(bytes);
  if (const auto listed = file.positions.find({target, tuning_key(spec)}); listed != file.positions.end()) {
    text.replace("tuned", listed->second, "choice", to_value(choice));
  } else {
    text.append("tuned", {to_tuned_op(target, tuning_key(spec), choice)});
  }
  turn.write(text.bytes());
}

std::string to_string(const Choice& choice) { return compact(to_value(choice)); }

}  // namespace fusejit::detail
