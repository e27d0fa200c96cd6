#include <fusejit/kernel.hpp>

#include "runtime/api/state.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit {
namespace {

constexpr std::size_t kMaxArguments = 64;

void check_arguments(std::span<const KernelArgument> arguments, const std::vector<std::size_t>& parameter_bytes) {
  if (arguments.size() != parameter_bytes.size()) {
    throw ArgumentError(
        fmt::format("the launch has {} arguments; the kernel takes {}", arguments.size(), parameter_bytes.size()));
  }
  if (arguments.size() > kMaxArguments) {
    throw ArgumentError(fmt::format("the kernel takes {} arguments; the limit is {}, so pass a struct",
                                    arguments.size(), kMaxArguments));
  }
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].value == nullptr) throw ArgumentError(fmt::format("argument {} has no value", i + 1));
    if (arguments[i].bytes != parameter_bytes[i]) {
      throw ArgumentError(fmt::format("argument {} has {} bytes; the kernel's parameter has {}", i + 1,
                                      arguments[i].bytes, parameter_bytes[i]));
    }
  }
}

}  // namespace

void Kernel::launch_with(const KernelLaunch& launch, Stream stream, std::span<const KernelArgument> arguments) const {
  try {
    check_arguments(arguments, prepared_->loaded.parameter_bytes);
    if (launch.grid.x == 0 || launch.grid.y == 0 || launch.grid.z == 0) return;
    std::array<void*, kMaxArguments> values{};
    // The driver only reads them.
    for (std::size_t i = 0; i < arguments.size(); ++i) values[i] = const_cast<void*>(arguments[i].value);
    detail::launch_function(prepared_->loaded.function, prepared_->context,
                            {.shape = launch, .dependent = prepared_->dependent}, stream, values.data());
  } catch (const Error&) {
    detail::rethrow_within(detail::describe(prepared_->request.spec));
  }
}

Kernel Kernel::prepared_for(Context context) const {
  const detail::Entry entry = prepared_->request;
  return std::get<Kernel>(detail::prepare({&entry, 1}, prepared_->origin, context)[0]);
}

const std::string& Kernel::name() const { return prepared_->request.spec.name; }

}  // namespace fusejit
