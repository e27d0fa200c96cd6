// The C++ tests' random ops, with their data and their float64 reference, for test_random_ops.py to load.
#include "runtime/planning/plan.hpp"
#include "runtime/spec/entry_json.hpp"
#include "runtime/spec/shapes.hpp"
#include "tests/kernels/harness.hpp"
#include "tests/support/cards.hpp"
#include "tools/ops/family.hpp"
#include "tools/reference/random_inputs.hpp"

namespace {

using namespace fusejit;
using namespace fusejit::tests;
using detail::Json;

struct Case {
  OpSpec spec;
  HostTensors inputs;
  HostTensors outputs;
  std::string reply;
};

Case& latest() {
  static Case instance;
  return instance;
}

Json describe_tensors(const HostTensors& tensors) {
  Json all = Json::object();
  for (const auto& [role, tensor] : tensors) {
    all[std::string(detail::name_of(role))] = {{"dtype", detail::name_of(tensor.dtype)},
                                               {"shape", std::vector(tensor.shape.begin(), tensor.shape.end())},
                                               {"address", reinterpret_cast<std::uintptr_t>(tensor.bytes.data())},
                                               {"bytes", tensor.bytes.size()}};
  }
  return all;
}

}  // namespace

// JSON: the entry, and where its packed inputs and outputs lie until the next call. Null past the op's last trial.
extern "C" const char* draw_case(int seed, std::size_t trial) {
  Case& drawn = latest() = {.spec = random_spec(seed), .inputs = {}, .outputs = {}, .reply = {}};
  const OpSpec& spec = drawn.spec;
  Dice dice = tools::dice_for(spec);
  detail::Capacity largest_part = kH100;
  largest_part.sms = 64;
  const std::vector<Dims> shapes =
      tools::trial_shapes(*plan_of(spec, detail::Target{90}).bind(largest_part), false, dice);
  if (trial >= shapes.size()) return nullptr;
  drawn.inputs = tools::random_inputs(spec, shapes[trial], seed);
  for (const Role role : spec.tensors.among(detail::kOutputs)) {
    drawn.outputs[role] = drawn.inputs.contains(role)
                              ? drawn.inputs[role]
                              : HostTensor(dtype_of(spec, role), shape_of(spec, role, shapes[trial]));
  }
  drawn.reply = Json{{"entry", to_entry(spec)},
                     {"inputs", describe_tensors(drawn.inputs)},
                     {"outputs", describe_tensors(drawn.outputs)}}
                    .dump();
  return drawn.reply.c_str();
}

// Empty if the outputs that the caller has written are within the promised accuracy.
extern "C" const char* judge_case() {
  Case& drawn = latest();
  drawn.reply = inaccuracy(drawn.spec, drawn.inputs, drawn.outputs);
  return drawn.reply.c_str();
}
