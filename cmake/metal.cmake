# Metal's kernels are compiled on the user's Mac, from source that the program carries. So the build needs nothing
# of Apple's, and is the same on every system.
set(METAL_FOLDER ${PROJECT_BINARY_DIR}/metal)
file(GLOB METAL_SOURCES CONFIGURE_DEPENDS
    src/backend/gpu/kernels/* src/backend/gpu/metal/*.inc src/backend/gpu/metal/*.metal)
add_custom_command(OUTPUT ${METAL_FOLDER}/kernels.metal
    COMMAND ${CMAKE_COMMAND} -DSOURCES=${PROJECT_SOURCE_DIR}/src -DOUTPUT=${METAL_FOLDER}/kernels.metal
        -P ${CMAKE_CURRENT_LIST_DIR}/metal_source.cmake
    DEPENDS ${METAL_SOURCES} ${CMAKE_CURRENT_LIST_DIR}/metal_source.cmake
    COMMENT "Joining the Metal kernels"
    VERBATIM)
embed_files(METAL_FILES ${METAL_FOLDER}/kernels.metal)
