#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <string_view>

#include "cache/file_lock.hpp"

namespace fusejit::detail {

// One turn at a user's config or tuning file, to which other processes add as well. Nothing that is read in a turn
// changes before it ends. Failures are std::runtime_error, and leave the file as it was.
class FileTurn {
 public:
  static constexpr std::chrono::seconds kPatience{30};

  // Waits as long as no other turn takes longer than `patience`.
  explicit FileTurn(std::filesystem::path path, std::chrono::milliseconds patience = kPatience);

  // Empty if there is no file yet.
  [[nodiscard]] std::string read() const;
  void write(std::string_view bytes) const;

 private:
  std::filesystem::path path_;
  std::string lock_path_;
  cache::FileLock lock_;
};

}  // namespace fusejit::detail
