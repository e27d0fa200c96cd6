// The steps of an op, in the order in which a kernel runs them. Each is a file in the kernel templates' steps/.
#pragma once

#include <fusejit/common/parts.cuh>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/spec/op_spec.hpp"

namespace fusejit::detail {

// What a schedule must leave room for.
struct Reduction {
  int part_bytes = 0;
  int result_bytes = 0;
  bool has_moments = false;  // its parts cost several times as much to join as plain sums
};

struct Step {
  std::string_view file;
  std::string type;  // as a rendered source spells it
  std::optional<Reduction> reduction{};
};

// pipeline.cuh explains stages. There are at least two.
using Stage = std::vector<Step>;

struct Pipeline {
  std::vector<Stage> stages;
  DType held = DType::f32;  // of h, the result of the first stage
  std::string code{};       // the members of Config that the op's expressions become
  int numbers = 0;          // in those

  // The reduction of h, if there is one.
  [[nodiscard]] Reduction norm() const;
  // Whether a later stage waits for a reduction of values that were computed from h.
  [[nodiscard]] bool reduces_results() const { return stages.size() > 2; }
  [[nodiscard]] bool reduces() const { return norm().part_bytes != 0 || reduces_results(); }
};

Pipeline pipeline_of(const OpSpec& spec, std::optional<kernels::Norm> norm);

}  // namespace fusejit::detail
