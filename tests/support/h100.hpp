#pragma once

#include "runtime/planning/hardware.hpp"

namespace fusejit::tests {

// As an H100 reports itself.
inline constexpr detail::Capacity kH100{
    132, 233472, 232448, 2, {0, 132, 66, 39, 30, 22, 17, 15, 15, 9, 7, 7, 7, 7, 7, 7, 7}};

}  // namespace fusejit::tests
