// What Python learns from the library's tables and rules, so that it states none of them again.
#pragma once

#include <nanobind/nanobind.h>

#include <string_view>

namespace fusejit::python {

namespace nb = nanobind;

// The names of the tensors by kind, each in the order of the table.
nb::dict tensor_names();

// For each output that may be an input too, that input.
nb::dict in_place_pairs();

// As Op::outputs(), for a config entry and with no GPU. x's sizes may be anything that acts like an int, such as
// PyTorch's symbols. Each name gets a shape, strides and a dtype.
nb::dict outputs_of_entry(std::string_view entry, const nb::tuple& x_shape);

// Throws what a launch of this entry would for these arguments, with no GPU. Each is a number, or a tensor's dtype and
// shape. An output may be left out. Strides and addresses are not judged, since Python copies where those are refused.
void check_call(std::string_view entry, const nb::dict& arguments);

}  // namespace fusejit::python
