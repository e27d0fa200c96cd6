add_executable(layer_norm_example layer_norm.cpp)
target_link_libraries(layer_norm_example PRIVATE fusejit::fusejit ${CMAKE_DL_LIBS})
target_include_directories(layer_norm_example SYSTEM PRIVATE ${FUSEJIT_CUDA_INCLUDE_DIR})

add_test(NAME gpu.example COMMAND layer_norm_example)
set_tests_properties(gpu.example PROPERTIES SKIP_REGULAR_EXPRESSION "launching needs"
  PASS_REGULAR_EXPRESSION "^-1.3416. -0.44721. 0.44721. 1.3416. -1.3416. -0.44721. 0.44721. 1.3416. ")

add_executable(smollm2_example smollm2/main.cpp)
target_compile_options(smollm2_example PRIVATE -O0)  # its host code is not worth optimizing
target_link_libraries(smollm2_example PRIVATE fusejit::fusejit nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
target_include_directories(smollm2_example SYSTEM PRIVATE ${FUSEJIT_CUDA_INCLUDE_DIR})
