// The parts of fusejit._native, which _native.pyi describes.
#pragma once

#include <nanobind/nanobind.h>

#include "runtime/spec/op_spec.hpp"

namespace fusejit::python {

nanobind::dict tensors_of(const detail::OpSpec& spec, const nanobind::dict& shapes);
void define_shortcuts(nanobind::module_& module);
void define_site(nanobind::module_& module);
void define_tables(nanobind::module_& module);

}  // namespace fusejit::python
