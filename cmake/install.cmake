# What `make install` puts under the prefix, and the Debian package of the same files.
include(GNUInstallDirs)

install(TARGETS dunlin libdunlin)
install(FILES include/dunlin.h TYPE INCLUDE)
install(FILES README.md LICENSE examples/ask.c TYPE DOC)
install(DIRECTORY docs TYPE DOC)

# The file finds the prefix from its own place, so an installation can be moved.
file(RELATIVE_PATH PKGCONFIG_TO_PREFIX /${CMAKE_INSTALL_LIBDIR}/pkgconfig /)
configure_file(packaging/dunlin.pc.in dunlin.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/dunlin.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
    install(FILES packaging/dunlin.desktop DESTINATION ${CMAKE_INSTALL_DATADIR}/applications)
    install(FILES web/dunlin.svg DESTINATION ${CMAKE_INSTALL_DATADIR}/icons/hicolor/scalable/apps)
endif()

# scripts/uninstall reads this list, so it needs neither this build nor this version.
install(CODE "set(list_name ${CMAKE_INSTALL_DATADIR}/dunlin/installed-files)")
install(CODE [[
    string(REPLACE "${CMAKE_INSTALL_PREFIX}/" "" files "${CMAKE_INSTALL_MANIFEST_FILES}")
    string(JOIN "\n" lines "version 1" ${files} ${list_name} "")
    file(WRITE "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/${list_name}" "${lines}")
]])

if(DUNLIN_NVCC)
    set(gpu_note "CUDA is built in. To use an NVIDIA card, from Ampere on, it needs\ndriver 580 or later")
    string(APPEND gpu_note " (libcuda.so.1) and no CUDA toolkit.\nWithout one it runs on the processor.")
    set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libcuda1 (>= 580) | libcuda.so.1")
else()
    set(gpu_note "This build has no CUDA, and runs on the processor.")
endif()
set(CPACK_PACKAGE_DESCRIPTION "Runs GGUF and MLX models behind the OpenAI and Anthropic APIs.\n${gpu_note}")
set(CPACK_PACKAGE_CONTACT "The Dunlin maintainers")
set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
include(CPack)
