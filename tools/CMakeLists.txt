# The code that goes through tensors. The rest is not worth the time that optimizing takes.
file(GLOB tensor_sources CONFIGURE_DEPENDS gpu/*.cpp reference/*.cpp)
add_library(fusejit_tensor_tools STATIC ${tensor_sources})
target_link_libraries(fusejit_tensor_tools PUBLIC fusejit_core)

file(GLOB tool_sources CONFIGURE_DEPENDS commands/*.cpp models/*.cpp tuner/*.cpp safetensors.cpp)
add_library(fusejit_tools STATIC ${tool_sources})
target_link_libraries(fusejit_tools PUBLIC fusejit_tensor_tools PRIVATE CLI11::CLI11)
target_compile_definitions(fusejit_tools PRIVATE "FUSEJIT_VERSION=\"${PROJECT_VERSION}\"")
target_compile_options(fusejit_tools PRIVATE -O0)
set_target_properties(fusejit_tensor_tools fusejit_tools PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_executable(fusejit_command main.cpp)
target_link_libraries(fusejit_command PRIVATE fusejit_tools)
set_target_properties(fusejit_command PROPERTIES OUTPUT_NAME fusejit RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
install(TARGETS fusejit_command RUNTIME DESTINATION $<$<BOOL:${SKBUILD}>:fusejit/>bin)

if(FUSEJIT_BUILD_TESTS)
  add_executable(fusejit-host-bench host_bench.cpp)
  target_link_libraries(fusejit-host-bench PRIVATE fusejit_tools)
  set_target_properties(fusejit-host-bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
endif()
