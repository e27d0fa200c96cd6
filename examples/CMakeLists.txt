add_executable(layer_norm_example layer_norm.cpp)
target_link_libraries(layer_norm_example PRIVATE fusejit::fusejit ${CMAKE_DL_LIBS})
target_include_directories(layer_norm_example SYSTEM PRIVATE ${FUSEJIT_CUDA_INCLUDE_DIR})

add_test(NAME gpu.example COMMAND layer_norm_example)
set_tests_properties(gpu.example PROPERTIES SKIP_REGULAR_EXPRESSION "launching needs"
  PASS_REGULAR_EXPRESSION "^-1.3416. -0.44721. 0.44721. 1.3416. -1.3416. -0.44721. 0.44721. 1.3416. ")

# A whole decoder layer. It needs cuBLAS, from the toolkit whose headers the library is built with.
find_path(FUSEJIT_CUBLAS_INCLUDE_DIR cublas_v2.h HINTS ${FUSEJIT_CUDA_INCLUDE_DIR} NO_DEFAULT_PATH)
find_library(FUSEJIT_CUBLAS cublas HINTS "${FUSEJIT_CUDA_INCLUDE_DIR}/.." PATH_SUFFIXES lib64 lib)
find_library(FUSEJIT_CUDART cudart HINTS "${FUSEJIT_CUDA_INCLUDE_DIR}/.." PATH_SUFFIXES lib64 lib)
if(FUSEJIT_CUBLAS_INCLUDE_DIR AND FUSEJIT_CUBLAS AND FUSEJIT_CUDART)
  add_executable(smollm2_example smollm2/main.cpp)
  target_compile_options(smollm2_example PRIVATE -O0)  # its host code is not worth optimizing
  target_link_libraries(smollm2_example PRIVATE fusejit::fusejit ${FUSEJIT_CUBLAS} ${FUSEJIT_CUDART})
  target_include_directories(smollm2_example SYSTEM PRIVATE ${FUSEJIT_CUBLAS_INCLUDE_DIR} ${FUSEJIT_CUBLAS_INCLUDE_DIR}/cccl)
else()
  message(STATUS "cuBLAS was not found, so examples/smollm2 is left out")
endif()
