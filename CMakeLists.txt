cmake_minimum_required(VERSION 3.25)
project(fusejit VERSION 0.2.0 LANGUAGES CXX)

option(FUSEJIT_BUILD_TOOLS "Build the fusejit command" ${PROJECT_IS_TOP_LEVEL})
option(FUSEJIT_BUILD_TESTS "Build the tests and the examples" ${PROJECT_IS_TOP_LEVEL})
if(FUSEJIT_BUILD_TESTS)
  set(FUSEJIT_BUILD_TOOLS ON)
endif()
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()

include(cmake/dependencies.cmake)
# A switch over an enum has no default, so that a new value without its case stops the build.
add_compile_options(-Wall -Wextra -Wshadow -Werror=switch)
# Programs in the build tree find the NVRTC whose headers they were built with. Installing removes the path.
if(FUSEJIT_NVRTC_DIR AND NOT SKBUILD)
  list(APPEND CMAKE_BUILD_RPATH "${FUSEJIT_NVRTC_DIR}")
endif()

# What code needs in order to include the library's private headers. A wheel depends on no shared fmt.
add_library(fusejit_internal INTERFACE)
target_include_directories(fusejit_internal INTERFACE . kernel_templates runtime/include)
target_include_directories(fusejit_internal SYSTEM INTERFACE ${FUSEJIT_CUDA_INCLUDE_DIR} ${FUSEJIT_NVRTC_INCLUDE_DIR})
target_link_libraries(fusejit_internal INTERFACE $<IF:$<BOOL:${SKBUILD}>,fmt::fmt-header-only,fmt::fmt>
  nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})

file(GLOB_RECURSE templates CONFIGURE_DEPENDS kernel_templates/*.cuh)
set(embedded "${PROJECT_BINARY_DIR}/embedded_templates.cpp")
add_custom_command(OUTPUT "${embedded}"
  COMMAND ${CMAKE_COMMAND} "-DROOT=${PROJECT_SOURCE_DIR}/kernel_templates" "-DOUTPUT=${embedded}"
          -P "${PROJECT_SOURCE_DIR}/cmake/embed_templates.cmake"
  DEPENDS ${templates} cmake/embed_templates.cmake VERBATIM)

# The library with its private parts, for the command, the tests and the Python module. It is compiled in a few
# large units, which builds faster, and lets the compiler inline the whole path of a launch.
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS cache/*.cpp runtime/*.cpp)
add_library(fusejit_core STATIC ${library_sources} "${embedded}")
target_include_directories(fusejit_core SYSTEM PRIVATE ${FUSEJIT_XXHASH_INCLUDE_DIR})
target_link_libraries(fusejit_core PUBLIC fusejit_internal)
set_target_properties(fusejit_core PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
  UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS library_sources)
  if(NOT CMAKE_CONFIGURATION_TYPES AND NOT CMAKE_BUILD_TYPE MATCHES "Rel")
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP all)  # unoptimized, most time goes to headers
  elseif(source MATCHES "/runtime/(api/op|spec/(scalars|shapes)|(dispatch|driver|planning|ops)/[a-z_/]+)\\.cpp$")
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP launch)
  elseif(source MATCHES "/runtime/spec/[a-z_]+\\.cpp$")
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP spec)
  else()
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP rest)
  endif()
endforeach()

if(SKBUILD)
  add_subdirectory(python)
else()
  include(cmake/package.cmake)
endif()
if(FUSEJIT_BUILD_TOOLS)
  add_subdirectory(tools)
endif()
if(FUSEJIT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
