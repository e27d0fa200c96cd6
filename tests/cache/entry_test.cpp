#include "cache/entry.hpp"

#include "cache/digest.hpp"
#include "tests/support/messages.hpp"

namespace fusejit::tests {
namespace {

using namespace cache;

// Version 1, byte for byte. Every later release must read this.
constexpr std::string_view kStored =
    "fusejit-entry 1\n58d8f4cbd4921b15bb1d37a102e1c468\n99aa06d3014798d86001c324468d497f\nnvrtc 13.0\nsummary two "
    "words\n\nany\n\nbytes";

}  // namespace

TEST_SUITE_BEGIN("cache");

TEST_CASE("the digest is XXH3-128") { CHECK(digest("") == "99aa06d3014798d86001c324468d497f"); }

TEST_CASE("format version 1 reads and writes as it always has") {
  const Entry entry = decode(kStored);
  CHECK(entry.key == digest(""));
  CHECK(entry.labels == Labels{{"nvrtc", "13.0"}, {"summary", "two words"}});
  CHECK(entry.payload == "any\n\nbytes");
  CHECK(encode(entry) == std::string(kStored));
}

TEST_CASE("every truncation and every flipped bit is noticed") {
  for (std::size_t i = 0; i < kStored.size(); ++i) {
    CHECK_THROWS_AS(decode(kStored.substr(0, i)), BadEntry);
    for (int bit = 0; bit < 8; ++bit) {
      std::string flipped(kStored);
      flipped[i] = static_cast<char>(flipped[i] ^ (1 << bit));
      CHECK_THROWS_AS(decode(flipped), BadEntry);
    }
  }
}

TEST_CASE("a later format is not called damage") {
  check_throws<NewerEntry>([] { return decode("fusejit-entry 2\nanything"); }, {"version 2"});
}

TEST_CASE("a label cannot break out of its line") {
  CHECK_THROWS_AS(encode({digest(""), {{"summary", "a\ntarget sm_1"}}, ""}), BadEntry);
}

TEST_SUITE_END();

}  // namespace fusejit::tests
