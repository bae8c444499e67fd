# Only these files are compiled for more than the architecture's baseline, and each runs only where
# src/backend/cpu/sets.c has found its instructions.
function(compile_for name)
    set(source src/backend/cpu/${name}.c)
    set_property(SOURCE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../${source} APPEND PROPERTY COMPILE_OPTIONS ${ARGN})
    set(VECTOR_KERNELS ${VECTOR_KERNELS} ${source} PARENT_SCOPE)
endfunction()

include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" TARGET_IS_X86)
check_symbol_exists(__aarch64__ "" TARGET_IS_ARM)

if(TARGET_IS_X86)
    set(AVX2 -mavx2 -mfma -mf16c)
    set(AVX512 ${AVX2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
    compile_for(avx2 ${AVX2})
    compile_for(avx512 ${AVX512})
    compile_for(amx ${AVX512} -mamx-tile -mamx-int8)
elseif(TARGET_IS_ARM)
    compile_for(neon -march=armv8.2-a+dotprod)
    compile_for(i8mm -march=armv8.2-a+dotprod+i8mm)
endif()
