// From a plan, or a user's template, to what NVRTC compiles.
#pragma once

#include <vector>

#include "runtime/compiling/program.hpp"
#include "runtime/planning/plan.hpp"
#include "runtime/planning/steps.hpp"
#include "runtime/spec/config.hpp"
#include "runtime/spec/rope.hpp"

namespace fusejit::detail {

// As a source spells the type, and the set.
inline std::string_view type_name(DType dtype) { return dtype == DType::bool_ ? "bool_" : name_of(dtype); }
std::string role_set(RoleSet roles);

// What config.cuh needs for a list of steps, and for a rotation.
void add_steps(KernelSource& source, const OpSpec& spec, const Pipeline& pipeline);
void add_rotation(KernelSource& source, const Rotation& rotation, int pack);

Program render(const OpSpec& spec, Target target, const KernelSource& kernel);

// Reads the template's files. Throws ConfigError.
Program render(const KernelRequest& request, Target target);

// Every kernel of the entry; an op's come in the order of its plan.
std::vector<Program> render_all(const Entry& entry, Target target, const Tuning& tuning = {});

}  // namespace fusejit::detail
