file(GLOB family_cases CONFIGURE_DEPENDS kernels/ops/*.cpp)
add_library(test_cases STATIC ${family_cases} kernels/cases.cpp kernels/harness.cpp fuzz/readers.cpp)
target_link_libraries(test_cases PUBLIC fusejit_tools doctest::doctest)
target_compile_definitions(test_cases PRIVATE FUSEJIT_SOURCE_DIR="${PROJECT_SOURCE_DIR}" PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
# Most tests are quicker to run unoptimized than to optimize.
target_compile_options(test_cases PUBLIC -O0)
set_source_files_properties(gpu/large_test.cpp PROPERTIES COMPILE_OPTIONS -O2)

function(add_suites program)
  foreach(suite IN LISTS ARGN)
    string(REPLACE " " "_" name "${program}.${suite}")
    add_test(NAME ${name} COMMAND ${program} "--test-suite=${suite}")
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900 FAIL_REGULAR_EXPRESSION "test cases: +0 ")
  endforeach()
endfunction()

# A program that links fake_cuda gets it in place of the driver.
add_library(fake_cuda SHARED fakes/fake_cuda.cpp)
set_target_properties(fake_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY fake_driver)
target_link_libraries(fake_cuda PRIVATE fusejit_internal)
target_link_options(fake_cuda INTERFACE LINKER:--no-as-needed)
add_library(fake_nvrtc MODULE fakes/fake_nvrtc.cpp)
target_link_libraries(fake_nvrtc PRIVATE fusejit_core)

# The longest builds come first, so that no core idles at the end.
add_library(emulator OBJECT emulator/fibers.cpp emulator/registry.cpp)
target_link_libraries(emulator PRIVATE fusejit_internal)
set_source_files_properties(emulator/fibers.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all;-U_FORTIFY_SOURCE")
add_library(emulated_templates INTERFACE)
target_include_directories(emulated_templates INTERFACE emulator ../kernel_templates ..)
target_compile_options(emulated_templates INTERFACE -Og -ffp-contract=off -fno-strict-aliasing -Wno-unknown-pragmas
  -Wno-unused-const-variable)

# The kernels on the CPU, always with sanitizers.
set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
add_executable(generate_emulated emulator/generate.cpp)
target_link_libraries(generate_emulated PRIVATE test_cases)
foreach(part RANGE 5)
  list(APPEND emulated_sources "${CMAKE_CURRENT_BINARY_DIR}/emulated_${part}.cpp")
endforeach()
add_custom_command(OUTPUT ${emulated_sources} COMMAND generate_emulated ${emulated_sources}
  DEPENDS generate_emulated kernels/cases.json ../examples/gpt2/deploy.json VERBATIM)
add_library(emulated_kernels OBJECT ${emulated_sources})
target_link_libraries(emulated_kernels PRIVATE emulated_templates)
target_compile_options(emulated_kernels PRIVATE -g1 ${sanitizers})

# The Python tests load this beside the fake driver.
set(python_kernels "${CMAKE_CURRENT_BINARY_DIR}/emulated_python.cpp")
add_custom_command(OUTPUT "${python_kernels}"
  COMMAND generate_emulated --ops "${CMAKE_CURRENT_SOURCE_DIR}/python/emulated.json" "${python_kernels}"
  DEPENDS generate_emulated python/emulated.json VERBATIM)
add_library(python_emulator MODULE "${python_kernels}")
target_link_libraries(python_emulator PRIVATE emulated_templates emulator fake_cuda)

# A small server for tests to start, kill and inject faults into.
add_executable(probe process/probe.cpp process/faults.cpp)
target_link_libraries(probe PRIVATE fusejit_core)
target_link_options(probe PRIVATE LINKER:--wrap=write,--wrap=close,--wrap=rename,--wrap=flock)

add_library(cpu_main OBJECT support/cpu_main.cpp support/process.cpp)
target_link_libraries(cpu_main PUBLIC test_cases fake_cuda)
target_compile_definitions(cpu_main PUBLIC FUSEJIT_FAKE_NVRTC="$<TARGET_FILE:fake_nvrtc>" FUSEJIT_PROBE="$<TARGET_FILE:probe>"
  FUSEJIT_FAKE_DRIVER_DIR="$<TARGET_FILE_DIR:fake_cuda>")

file(GLOB unit_sources CONFIGURE_DEPENDS cache/*.cpp runtime/*.cpp tools/*.cpp process/*_test.cpp fuzz/*_test.cpp)
add_executable(unit ${unit_sources})
target_link_libraries(unit PRIVATE cpu_main)
add_suites(unit cache runtime tools process fuzz)

add_executable(threads threads/threads_test.cpp)
target_link_libraries(threads PRIVATE cpu_main)
add_suites(threads threads)

# The same under ThreadSanitizer. The library's objects come before its archive, which so adds nothing.
get_target_property(core_sources fusejit_core SOURCES)
set_source_files_properties(${core_sources} PROPERTIES UNITY_GROUP all)
add_executable(threads_sanitized EXCLUDE_FROM_ALL threads/threads_test.cpp ${core_sources})
target_include_directories(threads_sanitized SYSTEM PRIVATE ${FUSEJIT_XXHASH_INCLUDE_DIR})
target_compile_options(threads_sanitized PRIVATE -fsanitize=thread)
target_link_options(threads_sanitized PRIVATE -fsanitize=thread)
target_link_libraries(threads_sanitized PRIVATE cpu_main)
set_target_properties(threads_sanitized PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP EXPORT_COMPILE_COMMANDS OFF)

add_executable(nvrtc nvrtc/targets_test.cpp nvrtc/compiler_test.cpp)
target_link_libraries(nvrtc PRIVATE cpu_main)
add_suites(nvrtc targets compiler)

add_library(kernel_tests OBJECT kernels/schedules_test.cpp kernels/field_cases_test.cpp
  kernels/block_formats_test.cpp kernels/non_finite_scales_test.cpp kernels/example_test.cpp kernels/self_test_test.cpp
  kernels/linear_test.cpp kernels/attention_test.cpp kernels/sample_test.cpp kernels/experts_test.cpp
  kernels/expressions_test.cpp kernels/narrow_weights_test.cpp)
target_link_libraries(kernel_tests PUBLIC test_cases)

add_executable(emulated emulator/other_gpus_test.cpp)
target_link_libraries(emulated PRIVATE cpu_main kernel_tests emulator emulated_kernels)
target_link_options(emulated PRIVATE ${sanitizers})
add_suites(emulated rows groups linear "narrow weights" attention sampling experts expressions random "field cases" "other gpus" self-test)

add_library(random_cases MODULE python/support/random_cases.cpp)
target_link_libraries(random_cases PRIVATE test_cases)
target_link_options(random_cases PRIVATE LINKER:--exclude-libs,ALL)

foreach(program unit threads threads_sanitized nvrtc emulated)
  add_dependencies(${program} fake_nvrtc)
endforeach()
add_dependencies(unit probe)

add_executable(gpu support/gpu_main.cpp support/process.cpp gpu/large_test.cpp gpu/host_test.cpp gpu/templates_test.cpp
  gpu/tuner_test.cpp gpu/other_cards.cpp gpu/partitions_test.cpp)
target_link_options(gpu PRIVATE LINKER:--wrap=dlsym)
target_link_libraries(gpu PRIVATE kernel_tests)
target_compile_definitions(gpu PRIVATE FUSEJIT_PROBE="$<TARGET_FILE:probe>")
add_dependencies(gpu probe)
add_suites(gpu rows groups linear "narrow weights" attention sampling experts expressions random "field cases" large host templates tuner self-test partitions)
set_tests_properties(gpu.partitions PROPERTIES ENVIRONMENT FUSEJIT_TEST_SMS=16)
foreach(setting TARGET=sm_75 TARGET=sm_80 TARGET=sm_86 TARGET=sm_89 SMS=16 SMS=64)
  string(REGEX REPLACE "TARGET=|=" "" name "gpu.random.${setting}")
  string(TOLOWER ${name} name)
  add_test(NAME ${name} COMMAND gpu "--test-suite=random,field cases,linear,narrow weights,attention,sampling,experts,expressions")
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 1800 ENVIRONMENT FUSEJIT_TEST_${setting})
endforeach()

# Most of the time to compile or lint a test goes to its headers.
set_target_properties(test_cases unit nvrtc kernel_tests gpu PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(support/gpu_main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

foreach(way installed source)
  add_test(NAME package.${way} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/package/run.sh" ${way} "${PROJECT_BINARY_DIR}"
    -G "${CMAKE_GENERATOR}" "-DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}"
    "-DFUSEJIT_XXHASH_INCLUDE_DIR=${FUSEJIT_XXHASH_INCLUDE_DIR}" --no-warn-unused-cli)
  set_tests_properties(package.${way} PROPERTIES COST 100 ENVIRONMENT FUSEJIT_NVRTC=$<TARGET_FILE:fake_nvrtc>)
endforeach()

find_package(Python3 COMPONENTS Interpreter)
if(Python3_FOUND)
  foreach(script abi abi_test)
    add_test(NAME package.${script} COMMAND Python3::Interpreter -B "${CMAKE_CURRENT_SOURCE_DIR}/package/${script}.py"
      $<TARGET_FILE:fusejit> "--compiler=${CMAKE_CXX_COMPILER}")
  endforeach()
  add_test(NAME gpu.scaled_mm COMMAND Python3::Interpreter "${CMAKE_CURRENT_SOURCE_DIR}/gpu/scaled_mm.py" $<TARGET_FILE:fusejit_command>)
  set_tests_properties(gpu.scaled_mm PROPERTIES SKIP_RETURN_CODE 77)
endif()

# For benchmarks/compare_commits.py.
add_executable(fingerprint EXCLUDE_FROM_ALL fingerprint/fingerprint.cpp)
target_link_libraries(fingerprint PRIVATE test_cases)

# Needs clang: see docs/testing.md.
add_executable(fuzz EXCLUDE_FROM_ALL fuzz/libfuzzer.cpp)
target_link_libraries(fuzz PRIVATE test_cases)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
