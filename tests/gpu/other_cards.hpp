// Makes the real GPU stand in for an older card. The library then sees that card's architecture and limits, NVRTC
// hands it PTX for that architecture in place of a cubin, and the driver translates the PTX. A launch that the card
// would refuse is refused.
#pragma once

#include "tests/support/cards.hpp"

namespace fusejit::tests {

// The one that FUSEJIT_TEST_TARGET names, such as sm_75, or null. Throws ConfigError.
const Card* pretended_card();

// Throws a DriverError if the first GPU is older or smaller than that card.
void check_gpu_can_pretend();

}  // namespace fusejit::tests
