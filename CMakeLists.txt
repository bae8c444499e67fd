cmake_minimum_required(VERSION 3.22)
project(dunlin VERSION 0.1.0 DESCRIPTION "A local inference engine and server for coding agents" LANGUAGES C)

option(DUNLIN_TESTS "Build the tests" OFF)
option(DUNLIN_WERROR "Treat warnings as errors" OFF)
option(DUNLIN_FUZZ "Build the fuzzers" OFF)
set(DUNLIN_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# A contracted multiply-add rounds differently, and the compiler would choose where. See docs/architecture.md.
add_compile_options(-ffp-contract=off -Wall -Wextra -Wshadow -Wformat=2
    "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes;-Wvla>")
# Clang alone takes {first} for a mistake, where the rest is meant to be zero.
add_compile_options($<$<C_COMPILER_ID:Clang,AppleClang>:-Wno-missing-field-initializers>)
add_compile_definitions(_GNU_SOURCE _DARWIN_C_SOURCE _FILE_OFFSET_BITS=64 DUNLIN_VERSION="${PROJECT_VERSION}")
if(DUNLIN_WERROR)
    add_compile_options(-Werror)
endif()

include(cmake/sanitizers.cmake)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET
    json-c libpcre2-8 libutf8proc libxxhash libcrypto libcurl libevent libevent_pthreads libedit
    libjpeg libpng libwebpdemux libwebp zlib)
# giflib has no file for pkg-config.
find_package(GIF 5 REQUIRED)

file(GLOB_RECURSE CORE_SOURCES CONFIGURE_DEPENDS src/*.c)
file(GLOB_RECURSE CLI_SOURCES CONFIGURE_DEPENDS src/cli/*.c)
list(FILTER CORE_SOURCES EXCLUDE REGEX "/src/(cli|library)/([a-z]+/)?[^/]*$")

include(cmake/cpu.cmake)
include(cmake/cuda.cmake)
add_library(dunlin_core STATIC ${CORE_SOURCES})
# Sanitizers take many minutes to compile the vector kernels' unrolled loops, and slow the plain ones fourfold.
exempt_from_sanitizers(dunlin_core ${VECTOR_KERNELS})
if(DUNLIN_PLAIN_BUILD)
    exempt_from_sanitizers(dunlin_core src/backend/cpu/plain.c)
endif()
target_include_directories(dunlin_core PUBLIC src)
target_link_libraries(dunlin_core PUBLIC PkgConfig::LIBRARIES GIF::GIF Threads::Threads m ${CMAKE_DL_LIBS})

include(cmake/embed.cmake)
file(GLOB PAGE_SOURCES CONFIGURE_DEPENDS web/*)
embed_files(PAGE_FILES ${PAGE_SOURCES})
embed_files(BENCH_FILES ${PROJECT_SOURCE_DIR}/bench/prompts.jsonl ${PROJECT_SOURCE_DIR}/bench/conversation.json)
include(cmake/metal.cmake)

add_library(dunlin_cli OBJECT ${CLI_SOURCES})
target_link_libraries(dunlin_cli PUBLIC dunlin_core)
add_executable(dunlin)
target_link_libraries(dunlin PRIVATE dunlin_cli)

file(GLOB LIBRARY_SOURCES CONFIGURE_DEPENDS src/library/*.c)
add_library(libdunlin SHARED ${LIBRARY_SOURCES})
set_target_properties(libdunlin PROPERTIES OUTPUT_NAME dunlin VERSION ${PROJECT_VERSION} SOVERSION 0)
target_include_directories(libdunlin PUBLIC include)
target_link_libraries(libdunlin PRIVATE dunlin_core)

add_executable(example-ask examples/ask.c)
target_link_libraries(example-ask PRIVATE libdunlin)

include(cmake/manual.cmake)
include(cmake/install.cmake)

file(GLOB SEED_SOURCES CONFIGURE_DEPENDS tools/seeded/*.c)
add_executable(dunlin-seed ${SEED_SOURCES})
target_link_libraries(dunlin-seed PRIVATE dunlin_core)

add_executable(dunlin-bandwidth tools/bandwidth/main.c)
target_link_libraries(dunlin-bandwidth PRIVATE dunlin_core)

add_executable(dunlin-see tools/see/main.c)
target_link_libraries(dunlin-see PRIVATE dunlin_core)

add_executable(dunlin-paint tools/paint/main.c)
target_link_libraries(dunlin-paint PRIVATE dunlin_core)

if(DUNLIN_TESTS)
    enable_testing()
    include(cmake/tests.cmake)
endif()
if(DUNLIN_TESTS OR DUNLIN_FUZZ)
    include(cmake/fuzz.cmake)
endif()
