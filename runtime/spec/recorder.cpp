#include "runtime/spec/recorder.hpp"

#include <utility>

#include "runtime/spec/record.hpp"
#include "runtime/spec/scalars.hpp"

namespace fusejit::detail {

Recorder::Recorder(std::filesystem::path path, Monitor& monitor, std::chrono::milliseconds patience)
    : path_(std::move(path)), monitor_(monitor), patience_(patience), record_(std::make_unique<Record>(path_)) {}

Recorder::~Recorder() = default;

void Recorder::add(std::span<const Entry> entries, Target target) {
  const std::scoped_lock lock(mutex_);
  try_to_add(entries, target);
}

void Recorder::add_call(const OpSpec& call, Target target) {
  const std::string key = fmt::format("{} {} {}", target.name(), content_of(without_scalars(call)), call.name);
  const std::scoped_lock lock(mutex_);
  const auto first = first_calls_.find(key);
  if (first == first_calls_.end()) {
    const Entry entry = call;
    if (try_to_add({&entry, 1}, target)) first_calls_.emplace(key, content_of(call));
  } else if (first->second != content_of(call) && !record_->has(call)) {
    warn_once(fmt::format(
        "{} is called with different scalars, and {} has only the first call's. Its kernels serve them all; to call it "
        "from the file, pass the scalars or give each call a name of its own",
        describe(call), path_.string()));
  }
}

bool Recorder::try_to_add(std::span<const Entry> entries, Target target) {
  std::vector<Record::Renaming> renamings;
  try {
    // A holder that hangs costs one wait, and not one for each op.
    const FileTurn turn(path_, std::exchange(missed_turn_, true) ? patience_ / 1000 : patience_);
    missed_turn_ = false;
    renamings = record_->add(turn, entries, target);
  } catch (const std::runtime_error& error) {
    monitor_.log(std::exchange(has_failed_, true) ? LogLevel::debug : LogLevel::warning,
                 fmt::format("ops are not being recorded in {}: {}", path_.string(), error.what()));
    return false;
  }
  for (const auto& [wanted, given] : renamings) {
    warn_once(fmt::format("{} has a different op {}, so this one is recorded as {}", path_.string(), in_quotes(wanted),
                          in_quotes(given)));
  }
  return true;
}

void Recorder::warn_once(const std::string& message) {
  if (warnings_.insert(message).second) monitor_.log(LogLevel::warning, message);
}

}  // namespace fusejit::detail
