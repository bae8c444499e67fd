# The GPU kernels without a GPU: CUDA's, run on the processor as fibers.
enable_language(CXX)
add_library(lockstep STATIC tests/lockstep/fibers.c tests/lockstep/kernels.cpp tests/lockstep/lockstep.c)
set_target_properties(lockstep PROPERTIES CXX_STANDARD 17 CXX_EXTENSIONS OFF)
# Kernels read memory as whatever type suits a load. A load that is not aligned faults on a GPU, and so here.
set_source_files_properties(tests/lockstep/kernels.cpp PROPERTIES COMPILE_OPTIONS
    "-O2;-fno-strict-aliasing;-fsanitize=alignment;-fsanitize-undefined-trap-on-error")
exempt_from_sanitizers(lockstep tests/lockstep/fibers.c tests/lockstep/kernels.cpp) # they lose track of fibers
target_include_directories(lockstep PUBLIC tests)
target_compile_definitions(lockstep INTERFACE HAS_LOCKSTEP)
target_link_libraries(lockstep PUBLIC dunlin_core)
target_link_libraries(test_support PUBLIC lockstep)
