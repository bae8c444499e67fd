# Each tests/unit/test_*.c is one cmocka program, linked with the helpers in tests/support.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB SUPPORT_SOURCES CONFIGURE_DEPENDS tests/support/*.c)
add_library(test_support STATIC ${SUPPORT_SOURCES})
target_include_directories(test_support PUBLIC tests)
target_compile_definitions(test_support PUBLIC FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
target_link_libraries(test_support PUBLIC dunlin_core PkgConfig::CMOCKA)
# These only work out what to expect, at great length.
exempt_from_sanitizers(test_support tests/support/attention_layer.c tests/support/estimate.c)
if(NOT CMAKE_CROSSCOMPILING)
    include(cmake/lockstep.cmake)
endif()

file(GLOB UNIT_TESTS CONFIGURE_DEPENDS tests/unit/test_*.c)
foreach(source ${UNIT_TESTS})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE test_support)
    add_test(NAME ${name} COMMAND ${name})
endforeach()

if(CMAKE_SYSTEM_NAME STREQUAL Linux AND NOT CMAKE_CROSSCOMPILING)
    include(cmake/metal_checks.cmake)
endif()

# Each tests/probes/*.c is a small program through which the Python tests reach one module.
file(GLOB PROBES CONFIGURE_DEPENDS tests/probes/*.c)
foreach(source ${PROBES})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE test_support)
endforeach()

# `dunlin` with a scripted model, for tests/agents. Those need Linux's namespaces, and this its linker.
if(CMAKE_SYSTEM_NAME STREQUAL Linux AND TARGET dunlin_cli)
    add_executable(scripted_dunlin tests/agents/script.c)
    target_link_libraries(scripted_dunlin PRIVATE dunlin_cli)
    target_link_options(scripted_dunlin PRIVATE -Wl,--wrap=engine_submit)
endif()

# `dunlin` with one call for memory that fails, for tests/endurance.
if(CMAKE_SYSTEM_NAME STREQUAL Linux AND TARGET dunlin_cli)
    add_executable(starved_dunlin EXCLUDE_FROM_ALL tests/endurance/starve.c)
    target_link_libraries(starved_dunlin PRIVATE dunlin_cli)
    file(STRINGS tests/endurance/starve.c STARVED REGEX "^STARVE")
    list(TRANSFORM STARVED REPLACE "^[^,]*, ([a-z_]+),.*" "LINKER:--wrap=\\1")
    target_link_options(starved_dunlin PRIVATE ${STARVED})
endif()
