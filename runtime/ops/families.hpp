// The list of families: the only file outside a family's folders that names one. docs/architecture.md walks through
// adding a family.
#pragma once

#include "runtime/ops/attention/tables.hpp"
#include "runtime/ops/linear/tables.hpp"
#include "runtime/ops/pointwise/tables.hpp"
#include "runtime/ops/qkv/tables.hpp"
#include "runtime/ops/route/tables.hpp"
#include "runtime/ops/rows/tables.hpp"
#include "runtime/ops/sample/tables.hpp"

// clang-format off
#define FUSEJIT_FAMILIES(FAMILY, ...) \
  FAMILY(rows, __VA_ARGS__)           \
  FAMILY(qkv, __VA_ARGS__)            \
  FAMILY(linear, __VA_ARGS__)         \
  FAMILY(attention, __VA_ARGS__)      \
  FAMILY(sample, __VA_ARGS__)         \
  FAMILY(route, __VA_ARGS__)          \
  FAMILY(pointwise, __VA_ARGS__)
// clang-format on

// The rows that all families have in one table: KINDS, TENSORS, KEYS, SCALARS, or ARGS for the public structs of
// their launches.
#define FUSEJIT_FAMILY_ROWS(TABLE, ROW) FUSEJIT_FAMILIES(FUSEJIT_ROWS_OF, TABLE, ROW)
#define FUSEJIT_ROWS_OF(family, TABLE, ROW) FUSEJIT_##TABLE##_OF_##family(ROW)

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names
// Defines `Type& function(OpKind)`, which returns `object` from the namespace of the kind's family.
#define FUSEJIT_DEFINE_BY_FAMILY(Type, function, object)              \
  FUSEJIT_FAMILIES(FUSEJIT_DECLARE_OBJECT, Type, object)              \
  Type& function(OpKind kind) {                                       \
    switch (kind) { FUSEJIT_FAMILIES(FUSEJIT_RETURN_OBJECT, object) } \
    ::fusejit::detail::refuse_unnamed(kind);                          \
  }
#define FUSEJIT_DECLARE_OBJECT(family, Type, object) \
  namespace family {                                 \
  extern Type& object;                               \
  }
#define FUSEJIT_RETURN_OBJECT(family, object) FUSEJIT_KINDS_OF_##family(FUSEJIT_CASE_OF_KIND) return family::object;
#define FUSEJIT_CASE_OF_KIND(kind) case OpKind::kind:
// NOLINTEND(bugprone-macro-parentheses)
