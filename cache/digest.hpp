#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace fusejit::cache {

inline constexpr std::size_t kDigestLength = 32;

// XXH3-128 in lower-case hexadecimal. It detects accidents; it is no defence against tampering.
std::string digest(std::string_view bytes);

bool is_digest(std::string_view text);

}  // namespace fusejit::cache
