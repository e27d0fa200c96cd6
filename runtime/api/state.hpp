// What stands behind the public handles.
#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "runtime/api/front.hpp"
#include "runtime/dispatch/bind.hpp"
#include "runtime/dispatch/capacity.hpp"
#include "runtime/dispatch/loader.hpp"
#include "runtime/driver/function.hpp"
#include "runtime/spec/config.hpp"
#include "runtime/spec/recorder.hpp"

namespace fusejit::detail {

// How a handle was made, so that it can be made again for another context.
struct Origin {
  std::shared_ptr<RuntimeState> runtime;
  std::shared_ptr<const Settings> settings;
  bool records = true;  // whether FUSEJIT_RECORD gets its entries
};

struct PreparedOp {
  std::unique_ptr<const BoundOp> bound;
  Functions functions{};
  CUcontext context = nullptr;
  Origin origin;
  Capacities capacities;

  [[nodiscard]] Launch launch_of(const Geometry& geometry) const {
    return {.shape = {.grid = {static_cast<std::uint32_t>(geometry.blocks)},
                      .block = {static_cast<std::uint32_t>(geometry.threads)},
                      .shared_bytes = static_cast<std::uint32_t>(geometry.shared_bytes)},
            .cluster = geometry.cluster,
            .dependent = bound->dependent,
            .cooperative = geometry.cooperative};
  }

  static Op handle(PreparedOp op) { return Op(std::make_shared<PreparedOp>(std::move(op))); }
  static const PreparedOp& behind(const Op& op) { return *op.prepared_; }
};

inline const BoundOp& bound_of(const Op& op) { return *PreparedOp::behind(op).bound; }

struct PreparedKernel {
  KernelRequest request;
  LoadedKernel loaded;
  bool dependent = false;
  CUcontext context = nullptr;
  Origin origin;

  static Kernel handle(PreparedKernel kernel) { return Kernel(std::make_shared<PreparedKernel>(std::move(kernel))); }
};

using Handle = std::variant<Op, Kernel>;

// Loads the entries' kernels in parallel. An error names its entry.
std::vector<Handle> prepare(std::span<const Entry> entries, const Origin& origin, CUcontext context);

inline Op prepare_op(const Entry& spec, const Origin& origin, CUcontext context) {
  return std::get<Op>(prepare({&spec, 1}, origin, context)[0]);
}

class RuntimeState {
 public:
  explicit RuntimeState(RuntimeOptions options);

  static std::shared_ptr<RuntimeState> behind(const Runtime& runtime) { return runtime.state_; }

  // With those of a config beneath the options and the environment, and above FUSEJIT_CONFIG's.
  [[nodiscard]] RuntimeOptions options(const RuntimeOptions& from_config) const;
  [[nodiscard]] std::shared_ptr<const Settings> settings(const RuntimeOptions& from_config) const;

  // For ops from no config. The tuning file is read once, so that equal ops stay equal.
  [[nodiscard]] std::shared_ptr<const Settings> settings();

  void add_template(KernelTemplate kernel_template);
  [[nodiscard]] Templates templates() const;

  Monitor monitor;
  Loader loader;
  std::optional<Recorder> recorder;  // if FUSEJIT_RECORD is set

 private:
  RuntimeOptions options_;
  RuntimeOptions fallback_options_;
  mutable std::mutex mutex_;  // for the next two
  std::shared_ptr<const Settings> own_settings_;
  Templates templates_;
};

}  // namespace fusejit::detail
