file(GLOB_RECURSE tool_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER tool_sources EXCLUDE REGEX "/(main|host_bench)\\.cpp$")
add_library(fusejit_tools STATIC ${tool_sources})
target_link_libraries(fusejit_tools PUBLIC fusejit_core PRIVATE CLI11::CLI11)
target_compile_definitions(fusejit_tools PRIVATE "FUSEJIT_VERSION=\"${PROJECT_VERSION}\"")
set_target_properties(fusejit_tools PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
# Parsing a command line is not worth the time that optimizing CLI11 takes.
set_source_files_properties(commands/command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_executable(fusejit_command main.cpp)
target_link_libraries(fusejit_command PRIVATE fusejit_tools)
set_target_properties(fusejit_command PROPERTIES OUTPUT_NAME fusejit RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
install(TARGETS fusejit_command RUNTIME DESTINATION $<$<BOOL:${SKBUILD}>:fusejit/>bin)

if(FUSEJIT_BUILD_TESTS)
  add_executable(fusejit-host-bench host_bench.cpp)
  target_link_libraries(fusejit-host-bench PRIVATE fusejit_tools)
  set_target_properties(fusejit-host-bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
endif()
