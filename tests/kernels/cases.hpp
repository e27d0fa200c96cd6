// The ops that the kernel tests run.
#pragma once

#include <filesystem>
#include <vector>

#include "runtime/spec/op_spec.hpp"
#include "tools/trials/dice.hpp"

namespace fusejit::tests {

using detail::OpSpec;
using tools::Dice;

inline constexpr int kEmulatedRandomSpecs = 16;

std::filesystem::path source_path(const char* relative);
std::vector<OpSpec> specs_in(const std::filesystem::path& config);

// Those of cases.json, and of the self-test's sample.
const std::vector<OpSpec>& named_specs();
const OpSpec& named_spec(std::string_view name);

// Valid mixes of options. A longer list starts with the shorter one.
OpSpec random_spec(int seed);
std::vector<OpSpec> random_specs(int count);

// A plain f32 op for each activation.
std::vector<OpSpec> activation_specs();

// Every op whose kernels are compiled for the CPU.
std::vector<OpSpec> emulated_specs();

}  // namespace fusejit::tests
