#pragma once

#include <fusejit/runtime.hpp>

#include "cache/store.hpp"
#include "runtime/spec/tuning.hpp"

namespace fusejit::detail {

// Which kernels an op gets, where they are looked for, and what happens when they are not there.
struct Settings {
  cache::Store store;
  OnMiss on_miss = OnMiss::compile;
  Tuning tuning{};
};

// `first`, with what it leaves unset taken from `second`.
RuntimeOptions overlay(RuntimeOptions first, const RuntimeOptions& second);

RuntimeOptions environment_options();

// Fills in the defaults. Touches no file but the tuning file.
Settings resolve_settings(const RuntimeOptions& options);

}  // namespace fusejit::detail
