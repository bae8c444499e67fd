# The op tests and the processor's back end alone, which need few libraries. scripts/test-arm64
# cross-builds this project.
cmake_minimum_required(VERSION 3.22)
project(dunlin_arm64 LANGUAGES C)
enable_testing()
set(TEST_SIZE "*" CACHE STRING "Which op tests to run: small, large or *")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-O2 -ffp-contract=off -Wall -Wextra -Wshadow -Werror)
add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)

find_package(Threads REQUIRED)
find_path(LIBRARY_HEADERS cmocka.h REQUIRED)
find_library(CMOCKA_LIBRARY cmocka REQUIRED)
find_library(JSON_LIBRARY json-c REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)

get_filename_component(ROOT ../.. ABSOLUTE)
file(GLOB CORE_SOURCES CONFIGURE_DEPENDS
    ${ROOT}/src/base/*.c ${ROOT}/src/weights/*.c ${ROOT}/src/backend/cpu/*.c ${ROOT}/src/backend/streaming/*.c)
set(SUPPORT_SOURCES
    tests/support/attention_layer.c tests/support/batch.c
    tests/support/estimate.c tests/support/rig.c tests/support/testing.c)
list(TRANSFORM SUPPORT_SOURCES PREPEND ${ROOT}/)

include(${ROOT}/cmake/cpu.cmake)
add_library(rig STATIC backends.c ${CORE_SOURCES} ${SUPPORT_SOURCES})
# This reference works in double, where fusing does no harm, and QEMU's time goes by the operation.
set_property(SOURCE ${ROOT}/tests/support/estimate.c APPEND PROPERTY COMPILE_OPTIONS -ffp-contract=fast)
target_include_directories(rig PUBLIC ${ROOT}/src ${ROOT}/tests)
target_include_directories(rig SYSTEM PUBLIC ${LIBRARY_HEADERS} ${LIBRARY_HEADERS}/json-c)
target_link_libraries(rig PUBLIC ${CMOCKA_LIBRARY} ${JSON_LIBRARY} ${UTF8PROC_LIBRARY} ${XXHASH_LIBRARY}
    Threads::Threads m)

# Only to see that the lockstep driver's portable way of switching compiles.
add_library(fibers OBJECT ${ROOT}/tests/lockstep/fibers.c)
target_link_libraries(fibers PRIVATE rig)

file(GLOB OP_TESTS CONFIGURE_DEPENDS ${ROOT}/tests/unit/test_ops_*.c)
foreach(source ${OP_TESTS})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE rig)
    # Emulation is slow. Exact arithmetic is portable C, and the two sets differ only in their matmuls.
    if(name STREQUAL test_ops_matmul)
        add_test(NAME ${name} COMMAND ${name} "*/shipped/${TEST_SIZE}/*")
        set_property(TEST ${name} PROPERTY COST 1) # the longest starts first
    else()
        add_test(NAME ${name} COMMAND ${name} "cpu-neon/shipped/${TEST_SIZE}/*")
    endif()
endforeach()
