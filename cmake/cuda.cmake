# The CUDA kernels are compiled to images that src/backend/gpu/cuda/images.c places in the program. Nothing of
# CUDA is linked, so nvcc is all that the build needs, and the program starts on any machine.
option(DUNLIN_REQUIRE_CUDA "Fail if there is no CUDA compiler" OFF)
option(DUNLIN_CUDA_HOPPER "Also build kernels with Hopper's own instructions" ON)
option(DUNLIN_CUDA_UNOPTIMIZED "Compile the kernels in a sixth of the time, only to see that they compile" OFF)

if(NOT CMAKE_CROSSCOMPILING)
    find_program(DUNLIN_NVCC nvcc
        PATHS $ENV{CUDA_HOME}/bin /usr/local/cuda/bin ${PROJECT_SOURCE_DIR}/.venv-cuda/nvidia/cu13/bin)
endif()
if(NOT DUNLIN_NVCC)
    if(DUNLIN_REQUIRE_CUDA)
        message(FATAL_ERROR "There is no CUDA compiler (nvcc), and DUNLIN_REQUIRE_CUDA is on")
    endif()
    message(STATUS "There is no CUDA compiler (nvcc): this build will not use NVIDIA cards")
    return()
endif()

if(DUNLIN_CUDA_UNOPTIMIZED)
    # Older compilers lack the option.
    execute_process(COMMAND ${DUNLIN_NVCC} --help OUTPUT_VARIABLE NVCC_HELP)
    if(NVCC_HELP MATCHES "Ofast-compile")
        set(HASTE --Ofast-compile=max)
    endif()
endif()

set(CUDA_FOLDER ${PROJECT_SOURCE_DIR}/src/backend/gpu/cuda)
file(GLOB KERNEL_SOURCES CONFIGURE_DEPENDS ${CUDA_FOLDER}/*.cu* ${CUDA_FOLDER}/../kernels/*)

function(add_cuda_image name)
    string(TOLOWER ${name} stem)
    set(image ${PROJECT_BINARY_DIR}/kernels_${stem}.fatbin)
    add_custom_command(OUTPUT ${image}
        COMMAND ${DUNLIN_NVCC} -fatbin -std=c++17 --fmad=false -I${PROJECT_SOURCE_DIR}/src
            $<$<BOOL:${DUNLIN_WERROR}>:-Werror=all-warnings> ${HASTE} ${ARGN}
            ${CUDA_FOLDER}/kernels.cu -o ${image}
        DEPENDS ${KERNEL_SOURCES}
        COMMENT "Compiling the ${stem} CUDA kernels"
        COMMAND_EXPAND_LISTS VERBATIM)
    set_property(SOURCE ${CUDA_FOLDER}/images.c APPEND PROPERTY OBJECT_DEPENDS ${image})
    set_property(SOURCE ${CUDA_FOLDER}/images.c APPEND PROPERTY COMPILE_DEFINITIONS CUDA_${name}_IMAGE="${image}")
endfunction()

# Ampere's machine code serves Ada too. For later cards the driver compiles the PTX, at the first start.
add_cuda_image(PORTABLE -gencode=arch=compute_80,code=[sm_80,compute_80])
if(DUNLIN_CUDA_HOPPER)
    add_cuda_image(HOPPER -gencode=arch=compute_90a,code=sm_90a)
endif()
