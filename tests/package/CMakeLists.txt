# An outside project. It takes fusejit from FUSEJIT_SOURCE if that is set, and otherwise from an installation.
cmake_minimum_required(VERSION 3.25)
project(outside LANGUAGES CXX)

if(FUSEJIT_SOURCE)
  include(FetchContent)
  FetchContent_Declare(fusejit SOURCE_DIR "${FUSEJIT_SOURCE}")
  FetchContent_MakeAvailable(fusejit)  # which calls add_subdirectory()
else()
  find_package(fusejit 0.1 REQUIRED)  # a later release serves too
endif()

add_executable(outside outside.cpp)
target_link_libraries(outside PRIVATE fusejit::fusejit)
