# Installed packages come first; what is missing is fetched at a pinned release.
include(FetchContent)

macro(fusejit_dependency name repository tag)
  FetchContent_Declare(${name} GIT_REPOSITORY "https://github.com/${repository}.git" GIT_TAG ${tag}
                       GIT_SHALLOW TRUE SYSTEM FIND_PACKAGE_ARGS ${ARGN} CONFIG)
  FetchContent_MakeAvailable(${name})
endmacro()

find_package(Threads REQUIRED)
fusejit_dependency(fmt fmtlib/fmt 10.2.1 9)
fusejit_dependency(nlohmann_json nlohmann/json v3.11.3 3.11)
if(FUSEJIT_BUILD_TOOLS)
  fusejit_dependency(CLI11 CLIUtils/CLI11 v2.4.2 2)
endif()
if(FUSEJIT_BUILD_TESTS)
  fusejit_dependency(doctest doctest/doctest v2.4.12 2.4)
endif()

# Used as a single header.
find_path(FUSEJIT_XXHASH_INCLUDE_DIR xxhash.h)
if(NOT FUSEJIT_XXHASH_INCLUDE_DIR)
  FetchContent_Declare(xxhash GIT_REPOSITORY https://github.com/Cyan4973/xxHash.git GIT_TAG v0.8.2 GIT_SHALLOW TRUE)
  FetchContent_MakeAvailable(xxhash)
  set(FUSEJIT_XXHASH_INCLUDE_DIR "${xxhash_SOURCE_DIR}")
endif()

# Only the headers of CUDA are needed to build. They come from a toolkit, or from the wheels that
# scripts/install-deps.sh unpacks into .deps/, or that pip installs for a build.
set(wheels "${PROJECT_SOURCE_DIR}/.deps/nvidia")
set(cuda_roots ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} "${wheels}/cu13" "${wheels}/cuda_runtime" "${wheels}/cuda_nvrtc")
find_path(FUSEJIT_CUDA_INCLUDE_DIR cudaTypedefs.h HINTS ${cuda_roots} PATHS /usr/local/cuda
          PATH_SUFFIXES include nvidia/cu13/include)
find_path(FUSEJIT_NVRTC_INCLUDE_DIR nvrtc.h HINTS ${cuda_roots} PATHS /usr/local/cuda
          PATH_SUFFIXES include nvidia/cu13/include)
if(NOT FUSEJIT_CUDA_INCLUDE_DIR OR NOT FUSEJIT_NVRTC_INCLUDE_DIR)
  message(FATAL_ERROR "cuda.h and nvrtc.h were not found. Run scripts/install-deps.sh, or set CUDAToolkit_ROOT.")
endif()

find_path(FUSEJIT_NVRTC_DIR NAMES libnvrtc.so.13 libnvrtc.so.12 HINTS "${FUSEJIT_NVRTC_INCLUDE_DIR}/.."
          PATH_SUFFIXES lib64 lib NO_DEFAULT_PATH)
