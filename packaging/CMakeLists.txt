# What an installation holds, and the Debian package of it. The directories are fixed, not
# GNUInstallDirs': the command finds the libraries by their place relative to itself.
set(documents share/doc/verbena)

get_property(libraries GLOBAL PROPERTY VERBENA_LIBRARIES)
get_property(aliases GLOBAL PROPERTY VERBENA_ALIASES)
add_custom_target(product)
add_dependencies(product verbena ${libraries})

if(VERBENA_MISSING_PACKAGES)
  install(CODE "message(FATAL_ERROR \"The command was not linked: the target lacks${VERBENA_MISSING_PACKAGES}\")")
  return()
endif()

install(TARGETS verbena ${libraries}
        RUNTIME DESTINATION bin
        LIBRARY DESTINATION ${VERBENA_LIBRARY_DIR})
install(FILES ${aliases} DESTINATION ${VERBENA_LIBRARY_DIR})
install(FILES verbena.1 DESTINATION share/man/man1)
install(FILES verbena.bash DESTINATION share/bash-completion/completions RENAME verbena)
install(FILES ${PROJECT_SOURCE_DIR}/README.md DESTINATION ${documents})
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${documents} RENAME copyright)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/examples
        DESTINATION ${documents}
        PATTERN __pycache__ EXCLUDE)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Verbena authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "RDMA with no card, no root and no kernel module")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "Verbena runs unmodified libibverbs, librdmacm and uDAPL programs on a software
device. Its libraries are private: only programs that 'verbena run' starts use
them.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
# Not from dpkg-shlibdeps, which takes our verbs for the system's. Only libdat2 loads the uDAPL
# provider, so nothing else needs libdapl2.
execute_process(COMMAND ${CMAKE_C_COMPILER} -E -dM -include features.h -x c /dev/null
                OUTPUT_VARIABLE libc_macros)
string(REGEX MATCH "define __GLIBC_MINOR__ ([0-9]+)" _ "${libc_macros}")
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= 2.${CMAKE_MATCH_1}), libdw1, libjansson4, libmnl0")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "ibverbs-utils, perftest, libdapl2")
# A shlibs file would offer our libibverbs to other packages.
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS OFF)
include(CPack)
