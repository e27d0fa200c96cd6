cmake_minimum_required(VERSION 3.25)
project(fusejit VERSION 0.1.0 LANGUAGES CXX)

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

include(cmake/dependencies.cmake)
add_compile_options(-Wall -Wextra -Wshadow)

# What code needs in order to include the library's private headers.
add_library(fusejit_internal INTERFACE)
target_include_directories(fusejit_internal INTERFACE . kernel_templates)
target_include_directories(fusejit_internal SYSTEM INTERFACE ${FUSEJIT_CUDA_INCLUDE_DIR} ${FUSEJIT_NVRTC_INCLUDE_DIR})
target_link_libraries(fusejit_internal INTERFACE fmt::fmt nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})

file(GLOB_RECURSE templates CONFIGURE_DEPENDS kernel_templates/*.cuh)
set(embedded "${PROJECT_BINARY_DIR}/embedded_templates.cpp")
add_custom_command(OUTPUT "${embedded}"
  COMMAND ${CMAKE_COMMAND} "-DROOT=${PROJECT_SOURCE_DIR}/kernel_templates" "-DOUTPUT=${embedded}"
          -P "${PROJECT_SOURCE_DIR}/cmake/embed_templates.cmake"
  DEPENDS ${templates} cmake/embed_templates.cmake VERBATIM)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS cache/*.cpp runtime/*.cpp)
add_library(fusejit STATIC ${library_sources} "${embedded}")
add_library(fusejit::fusejit ALIAS fusejit)
target_compile_features(fusejit PUBLIC cxx_std_20)
target_include_directories(fusejit PUBLIC runtime/include)
target_include_directories(fusejit SYSTEM PRIVATE ${FUSEJIT_XXHASH_INCLUDE_DIR})
target_link_libraries(fusejit PRIVATE fusejit_internal)
set_source_files_properties(runtime/compiling/nvrtc_library.cpp PROPERTIES
  COMPILE_DEFINITIONS "FUSEJIT_NVRTC_DIR=\"$<$<BOOL:${FUSEJIT_NVRTC_DIR}>:${FUSEJIT_NVRTC_DIR}>\"")

if(FUSEJIT_BUILD_TOOLS)
  add_subdirectory(tools)
endif()
if(FUSEJIT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
