// Users' own kernel templates: see docs/extending.md.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fusejit/tensor.hpp>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

namespace fusejit {

namespace detail {
struct PreparedKernel;
}

// A `__global__` function template. It is code: trust it as code.
struct KernelTemplate {
  std::string name{};
  std::filesystem::path file{};           // read, with the headers it includes, whenever a kernel is created
  std::string source{};                   // instead of a file
  std::string kernel{};                   // the function's name; default `name`
  std::vector<std::string> parameters{};  // names for its template parameters, in their order
};

using TemplateArgument = std::variant<DType, std::int64_t>;

struct KernelSpec {
  std::string name{};  // for messages and recorded configs only
  std::string template_name{};
  std::map<std::string, TemplateArgument> parameters{};
  bool pdl = false;  // only for a kernel that calls fusejit::wait_for_predecessor()
};

struct Extent {
  std::uint32_t x = 1;
  std::uint32_t y = 1;
  std::uint32_t z = 1;
};

struct KernelLaunch {
  Extent grid{};
  Extent block{};
  std::uint32_t shared_bytes = 0;
};

struct KernelArgument {
  const void* value = nullptr;
  std::size_t bytes = 0;
};

// One specialization of a template, loaded in one context. Like Op, it is immutable and safe from any thread.
class FUSEJIT_API Kernel {
 public:
  // The number and the sizes of the arguments must be the kernel's. An empty grid launches nothing.
  template <class... Args>
    requires(std::is_trivially_copyable_v<Args> && ...)
  void launch(const KernelLaunch& launch, Stream stream, const Args&... args) const {
    const std::array<KernelArgument, sizeof...(Args)> arguments{
        KernelArgument{static_cast<const void*>(&args), sizeof(Args)}...};
    launch_with(launch, stream, arguments);
  }
  void launch_with(const KernelLaunch& launch, Stream stream, std::span<const KernelArgument> arguments) const;

  [[nodiscard]] Kernel prepared_for(Context context) const;
  [[nodiscard]] const std::string& name() const;

 private:
  friend struct detail::PreparedKernel;
  explicit Kernel(std::shared_ptr<const detail::PreparedKernel> prepared) : prepared_(std::move(prepared)) {}

  std::shared_ptr<const detail::PreparedKernel> prepared_;
};

}  // namespace fusejit
