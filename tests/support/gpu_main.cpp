// The main() of the tests that need a GPU. Without one it exits with the status that ctest reports as skipped.
//
//   FUSEJIT_TEST_TARGET   the GPU stands in for a card of this architecture: see other_cards.hpp
//   FUSEJIT_TEST_SMS      the tests run in a green context with so many SMs
#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <iostream>

#include "runtime/support/text.hpp"
#include "tests/gpu/green_context.hpp"
#include "tests/gpu/other_cards.hpp"
#include "tests/kernels/harness.hpp"
#include "tests/support/scratch.hpp"

bool fusejit::tests::on_real_gpu() { return true; }

namespace {

using namespace fusejit;

// Throws a DriverError if this machine has no such GPU.
CUcontext context_to_test() {
  CUcontext whole = primary_context(0);
  const auto sms = detail::environment("FUSEJIT_TEST_SMS");
  if (!sms) return whole;
  CUcontext part = tests::make_green_context(std::stoi(*sms));
  if (part == nullptr) throw DriverError("there is no green context of " + *sms + " SMs");
  return part;
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  constexpr int kSkipped = 77;
  CUcontext context = nullptr;
  try {
    context = context_to_test();
    if (tests::pretended_card() != nullptr) tests::check_gpu_can_pretend();
  } catch (const DriverError& error) {
    std::cout << "skipped: " << error.what() << '\n';
    return kSkipped;
  }
  const tests::TempDir temporary;
  std::filesystem::path cache = detail::environment("FUSEJIT_CACHE_DIR").value_or(temporary.path());
  // PTX must not get into a real cache under a cubin's key.
  if (const tests::Card* card = tests::pretended_card()) cache /= "as_" + detail::Target{card->sm}.name();
  ::setenv("FUSEJIT_CACHE_DIR", cache.c_str(), /*overwrite=*/1);
  const detail::Device device = detail::device_of(context);
  std::cout << device.name << " as " << device.target.name() << " with " << device.sms << " SMs\n";
  const detail::ContextScope scope(context);
  return doctest::Context(argc, argv).run();
}
