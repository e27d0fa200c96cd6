# fusejit::fusejit, the shared library that users link, and its installation.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

add_library(fusejit SHARED $<TARGET_OBJECTS:fusejit_core>)
add_library(fusejit::fusejit ALIAS fusejit)
target_compile_features(fusejit PUBLIC cxx_std_20)
target_include_directories(fusejit PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/runtime/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(fusejit PRIVATE fusejit_internal)
# It stays loaded, because its exit handler and the kernels in graphs outlive a dlclose().
target_link_options(fusejit PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map" LINKER:-z,nodelete)
# Programs hold the layouts of the public structs, so a change to one needs a new minor version: see tests/package/abi.py.
set_target_properties(fusejit PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/fusejit)
# find_package() comes before a compile, and a later release compiles an earlier one's programs. The soname guards binaries.
write_basic_package_version_file(fusejit-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS fusejit EXPORT fusejit)
install(EXPORT fusejit NAMESPACE fusejit:: FILE fusejit-config.cmake DESTINATION ${package_dir})
install(FILES "${PROJECT_BINARY_DIR}/fusejit-config-version.cmake" DESTINATION ${package_dir})
install(DIRECTORY runtime/include/fusejit TYPE INCLUDE)
