#pragma once

#include <vector>

#include "runtime/planning/geometry.hpp"
#include "tools/reference/host_tensor.hpp"
#include "tools/trials/dice.hpp"

namespace fusejit::tools {

// Seeded by the op's name, so that an op's trials are the same every time.
Dice dice_for(const OpSpec& spec);

// Shapes of x from a few elements to enough to fill a GPU of this size; with `past_shared_memory`, also some with
// units that are too large to stay on the chip.
std::vector<Dims> trial_shapes(const OpSpec& spec, const detail::Plan& plan, const detail::Capacity& gpu,
                               bool past_shared_memory, Dice& dice);

}  // namespace fusejit::tools
