# The whole tree is instrumented, so this needs a build directory of its own, and clang.
file(GLOB sources CONFIGURE_DEPENDS *.c ${PROJECT_SOURCE_DIR}/src/cm/*.c)
add_executable(fuzz ${sources} ../protocol/rig.c ../extended/extended.c ../extended/tags.c)
set_target_properties(fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_link_libraries(fuzz PRIVATE support-shared vb_static_verbs ${CMOCKA_LIBRARY})
target_link_options(fuzz PRIVATE -fsanitize=fuzzer LINKER:--wrap=vb_socket_send
                    LINKER:--wrap=vb_mailbox_post)
