# embed_files(NAME FILE...) adds a source that defines `const EmbeddedFile NAME[]`: see src/base/embedded.h.
# The build runs this same file as a script to write that source.
if(NOT CMAKE_SCRIPT_MODE_FILE)
    function(embed_files name)
        string(TOLOWER ${name} stem)
        set(source ${PROJECT_BINARY_DIR}/${stem}.c)
        add_custom_command(OUTPUT ${source}
            COMMAND ${CMAKE_COMMAND} -DNAME=${name} "-DFILES=${ARGN}" -DOUTPUT=${source}
                -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
            DEPENDS ${ARGN} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
            VERBATIM)
        target_sources(dunlin_core PRIVATE ${source})
    endfunction()
    return()
endif()

set(text "#include \"base/embedded.h\"\n\nconst EmbeddedFile ${NAME}[] = {\n")
foreach(path IN LISTS FILES)
    get_filename_component(name ${path} NAME)
    file(SIZE ${path} size)
    file(READ ${path} digits HEX)
    string(REGEX REPLACE ".." "\\\\x\\0" escaped "${digits}")
    string(APPEND text "    {\"${name}\", \"${escaped}\", ${size}},\n")
endforeach()
file(WRITE ${OUTPUT} "${text}    {0},\n};\n")
