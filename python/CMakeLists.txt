find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

# It holds the whole library.
file(GLOB binding_sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources})
set_target_properties(_native PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(_native PRIVATE fusejit_core)
target_link_options(_native PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
target_compile_definitions(_native PRIVATE "FUSEJIT_VERSION=\"${PROJECT_VERSION}\"")
install(TARGETS _native LIBRARY DESTINATION fusejit)

add_custom_command(OUTPUT _functions.pyi
  COMMAND Python::Interpreter "${CMAKE_CURRENT_SOURCE_DIR}/write_stubs.py" $<TARGET_FILE_DIR:_native> _functions.pyi
  DEPENDS _native write_stubs.py fusejit/_functions.py VERBATIM)
add_custom_target(stubs ALL DEPENDS _functions.pyi)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/_functions.pyi" DESTINATION fusejit)
