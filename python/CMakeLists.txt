find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

# It holds the whole library, and includes no header of CUDA, fmt or JSON.
nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS bindings/module.cpp bindings/call.cpp
  bindings/framework.cpp bindings/launcher.cpp bindings/shortcuts.cpp bindings/site.cpp bindings/tables.cpp)
set_target_properties(_native PROPERTIES UNITY_BUILD ON)
target_include_directories(_native PRIVATE .. ../kernel_templates ../runtime/include)
target_link_libraries(_native PRIVATE $<LINK_ONLY:fusejit_core>)
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
target_compile_definitions(_native PRIVATE "FUSEJIT_VERSION=\"${PROJECT_VERSION}\"")
install(TARGETS _native LIBRARY DESTINATION fusejit)
