# Joins src/backend/gpu/metal/kernels.metal and all that it includes into the one text that Metal takes, OUTPUT.
#
# usage: cmake -DSOURCES=src -DOUTPUT=FILE -P cmake/metal_source.cmake

cmake_minimum_required(VERSION 3.22)

# Two things that the preprocessor cannot do for the kernels.
function(adapt variable)
    set(text "${${variable}}")
    # `thread` is a keyword, which kernels spell THREAD.
    string(REGEX REPLACE "([^A-Za-z0-9_])thread([^A-Za-z0-9_])" "\\1thread_index\\2" text "${text}")
    # Only a kernel's own body may declare threadgroup memory, so it cannot be wrapped in another.
    string(REGEX REPLACE "(\n *KERNEL\\([^{]*{)" "\\1 FIND_PLACE;" text "${text}")
    set(${variable} "${text}" PARENT_SCOPE)
endfunction()

# Appends a file after those that it includes. Its lines keep their numbers, for the compiler's messages.
function(join path)
    get_property(joined GLOBAL PROPERTY JOINED)
    if(path IN_LIST joined)
        return()
    endif()
    set_property(GLOBAL APPEND PROPERTY JOINED ${path})
    file(READ ${SOURCES}/${path} text)
    string(REGEX MATCHALL "#include \"[^\"]*" includes "${text}")
    list(TRANSFORM includes REPLACE "#include \"" "")
    foreach(included ${includes})
        join(${included})
    endforeach()
    string(REGEX REPLACE "#include \"[^\"]*\"|#pragma once" "" text "${text}")
    if(NOT path MATCHES "/prelude.inc$")
        adapt(text)
    endif()
    file(APPEND ${OUTPUT} "#line 1 \"${path}\"\n${text}")
endfunction()

file(WRITE ${OUTPUT} "")
join(backend/gpu/metal/kernels.metal)
