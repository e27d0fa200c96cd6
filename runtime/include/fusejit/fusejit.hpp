// The whole public API. docs/api.md is its manual.
#pragma once

#include <fusejit/attention.hpp>
#include <fusejit/error.hpp>
#include <fusejit/kernel.hpp>
#include <fusejit/linear.hpp>
#include <fusejit/op.hpp>
#include <fusejit/route.hpp>
#include <fusejit/runtime.hpp>
#include <fusejit/sample.hpp>
#include <fusejit/spec.hpp>
#include <fusejit/tensor.hpp>
