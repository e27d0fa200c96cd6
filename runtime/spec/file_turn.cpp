#include "runtime/spec/file_turn.hpp"

#include "runtime/spec/config.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit::detail {

FileTurn::FileTurn(std::filesystem::path path, std::chrono::milliseconds patience)
    : path_(std::move(path)), lock_path_(cache::link_target(path_).string() + ".lock"), lock_(lock_path_, patience) {
  if (lock_.held()) return;
  if (lock_.failure() != std::errc::timed_out) throw std::system_error(lock_.failure(), "cannot create " + lock_path_);
  throw Error(
      fmt::format("another process holds {}, and does not let go; remove that file if none is running", lock_path_));
}

std::string FileTurn::read() const { return std::filesystem::exists(path_) ? read_bytes(path_, kMaxConfigBytes) : ""; }

void FileTurn::write(std::string_view bytes) const {
  if (bytes.size() > kMaxConfigBytes) {
    throw ConfigError(fmt::format("{}: would pass the limit of {} MiB", path_.string(), kMaxConfigBytes >> 20));
  }
  cache::rewrite_file(path_, bytes);
}

}  // namespace fusejit::detail
