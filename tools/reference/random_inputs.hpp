// Seeded data to run an op on.
#pragma once

#include "tools/reference/host_tensor.hpp"

namespace fusejit::tools {

// Normal values around 0, the same for the same seed. A large tensor repeats after a prime number of them.
HostTensor random_tensor(DType dtype, const Dims& shape, std::uint64_t seed, double spread = 1);

struct Draw {
  std::uint64_t seed;
  // Where an op reads a cache: the keys of each sequence, all of which then count. Without it, their number follows
  // from x's shape, and the sequences are ragged.
  std::optional<std::int64_t> keys;

  [[nodiscard]] std::uint64_t seed_for(Role role) const { return seed * detail::kRoles + detail::index_of(role); }
};

// Every input of the op, and what its caches hold before the launch. Modulations vary along the first axis and the
// channels, as in [B, 1, W]. A token's heads share their angles. Positions and slots are permutations, in int64 for an
// even seed and in int32 for an odd one.
HostTensors random_inputs(const OpSpec& spec, const Dims& x_shape, std::uint64_t seed,
                          std::optional<std::int64_t> keys = {});

Dims with_dynamic_sizes(Dims shape, std::int64_t size);

}  // namespace fusejit::tools
