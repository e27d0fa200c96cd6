// Which driver is installed, found out without initializing it, so that the process can still fork.
#pragma once

#include <optional>

namespace fusejit::detail {

// Whether any part of the process has loaded the driver's library.
bool driver_is_loaded();

// The latest major version of CUDA whose code the driver runs, if there is a usable driver. It loads the library.
std::optional<int> driver_major_version();

}  // namespace fusejit::detail
