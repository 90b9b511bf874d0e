file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(verbena ${sources})
target_compile_definitions(verbena PRIVATE VB_LIBRARY_DIR="${VERBENA_LIBRARY_DIR}")
target_link_libraries(verbena PRIVATE vb_archive)
