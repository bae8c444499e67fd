# The program writes its own man page and completions, so they cannot differ from its help.
set(MANUAL ${PROJECT_BINARY_DIR}/manual)
if(NOT CMAKE_CROSSCOMPILING)
    add_custom_command(TARGET dunlin POST_BUILD
        COMMAND ${CMAKE_COMMAND} -E make_directory ${MANUAL}
        COMMAND $<TARGET_FILE:dunlin> --man-page > ${MANUAL}/dunlin.1
        COMMAND $<TARGET_FILE:dunlin> completions bash > ${MANUAL}/dunlin
        COMMAND $<TARGET_FILE:dunlin> completions zsh > ${MANUAL}/_dunlin
        COMMAND $<TARGET_FILE:dunlin> completions fish > ${MANUAL}/dunlin.fish
        VERBATIM)
endif()
