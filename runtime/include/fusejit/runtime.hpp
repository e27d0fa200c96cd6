#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <fusejit/kernel.hpp>
#include <fusejit/op.hpp>
#include <fusejit/spec.hpp>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fusejit {

namespace detail {
class RuntimeState;
}

enum class OnMiss : std::uint8_t { compile, fail };
enum class LogLevel : std::uint8_t { debug, info, warning };

// Gets every message, from any thread but one at a time. It must not create ops.
using LogCallback = std::function<void(LogLevel, std::string_view)>;

// What is set here wins over the environment, which wins over a config.
struct RuntimeOptions {
  std::optional<std::filesystem::path> cache_dir{};
  std::optional<std::vector<std::filesystem::path>> read_only_dirs{};
  std::optional<std::uint64_t> max_bytes{};
  std::optional<OnMiss> on_miss{};
  std::optional<std::filesystem::path> tuning{};  // a file from `fusejit tune`
  LogCallback log{};                              // default: standard error, from the level in FUSEJIT_LOG up
};

// Where this runtime's kernels came from. An op has up to five.
struct Counters {
  std::uint64_t memory_hits = 0;
  std::uint64_t disk_hits = 0;
  std::uint64_t compiles = 0;
  double compile_seconds = 0;
};

struct PrewarmOptions {
  std::vector<std::string> targets{};  // default: the config's, or else those of the GPUs present
  int jobs = 0;                        // default: one a core
  bool check = false;                  // compile nothing, and list what is missing
  std::function<void(std::size_t done, std::size_t total)> progress{};
};

struct PrewarmReport {
  std::size_t kernels = 0;
  std::size_t compiled = 0;
  std::size_t cached = 0;
  std::vector<std::string> missing{};  // with `check`: for each missing kernel, its op and the cause
};

// The entries of a config, ready to launch. An unknown name is an ArgumentError.
class FUSEJIT_API Deployment {
 public:
  [[nodiscard]] const Op& op(std::string_view name) const;
  [[nodiscard]] const Kernel& kernel(std::string_view name) const;
  [[nodiscard]] std::vector<std::string> op_names() const;
  [[nodiscard]] std::vector<std::string> kernel_names() const;

 private:
  friend class Runtime;
  std::map<std::string, Op, std::less<>> ops_;
  std::map<std::string, Kernel, std::less<>> kernels_;
};

// Makes ops. Safe from any thread; copies share their state. Constructing one touches neither CUDA nor
// the cache. A null `context` means the current one, or else the primary context of the first GPU.
class FUSEJIT_API Runtime {
 public:
  explicit Runtime(RuntimeOptions options = {});

  template <OpKind Kind>
  [[nodiscard]] Op create(const Spec<Kind>& spec, Context context = nullptr) const;

  // From one entry of a config's "ops", in which the name is optional.
  [[nodiscard]] Op create_from_json(std::string_view entry, Context context = nullptr) const;

  // Replaces any template of the same name.
  void add_template(const KernelTemplate& kernel_template);
  [[nodiscard]] Kernel create(const KernelSpec& spec, Context context = nullptr) const;

  // Checks the whole config, then creates its entries in parallel.
  [[nodiscard]] Deployment load(const std::filesystem::path& config, Context context = nullptr) const;

  // Fills the disk cache. With named targets it does not touch the driver.
  PrewarmReport prewarm(const std::filesystem::path& config, const PrewarmOptions& options = {});

  [[nodiscard]] Counters counters() const;

 private:
  friend class detail::RuntimeState;
  std::shared_ptr<detail::RuntimeState> state_;
};

// The context that the CUDA runtime and the frameworks use on a GPU. It is never released.
[[nodiscard]] FUSEJIT_API Context primary_context(int ordinal);

// Names an NVRTC library to try before the usual places, but after FUSEJIT_NVRTC. It loads nothing, and has no
// effect once the process has compiled a kernel.
FUSEJIT_API void prefer_nvrtc(const std::filesystem::path& library);

}  // namespace fusejit
