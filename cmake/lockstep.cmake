# The GPU kernels without a GPU: run on the processor as fibers, and type-checked as Metal would.
enable_language(CXX)
add_library(lockstep STATIC tests/lockstep/fibers.c tests/lockstep/kernels.cpp tests/lockstep/lockstep.c)
set_target_properties(lockstep PROPERTIES CXX_STANDARD 17 CXX_EXTENSIONS OFF)
# Kernels read memory as whatever type suits a load. A load that is not aligned faults on a GPU, and so here.
set_source_files_properties(tests/lockstep/kernels.cpp PROPERTIES COMPILE_OPTIONS
    "-O1;-fno-strict-aliasing;-fsanitize=alignment;-fsanitize-undefined-trap-on-error")
target_include_directories(lockstep PUBLIC tests)
target_compile_definitions(lockstep INTERFACE HAS_LOCKSTEP)
target_link_libraries(lockstep PUBLIC dunlin_core)
target_link_libraries(test_support PUBLIC lockstep)

find_program(CLANG clang REQUIRED)
set(CHECK_ADDRESS_SPACES ${CLANG} -fsyntax-only -Wall -Werror -x clcpp -cl-std=clc++2021 -target spir64
    -Xclang -cl-ext=-__opencl_c_generic_address_space,-__opencl_c_pipes,-__opencl_c_device_enqueue,-__opencl_c_fp64,-cl_khr_fp64
    -I${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests/lockstep/address_spaces.clcpp)
add_test(NAME address_spaces COMMAND ${CHECK_ADDRESS_SPACES})
add_test(NAME address_spaces_mixed COMMAND ${CHECK_ADDRESS_SPACES} -DMIX_ADDRESS_SPACES)
set_tests_properties(address_spaces_mixed PROPERTIES PASS_REGULAR_EXPRESSION "error: [^\n]*__global float")
