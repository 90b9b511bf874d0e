file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(verbena ${sources})
target_compile_definitions(verbena PRIVATE VB_LIBRARY_DIR="${VERBENA_LIBRARY_DIR}")
target_link_libraries(verbena PRIVATE vb_archive)

# libraries.c says why the libraries have second names.
add_custom_command(TARGET verbena POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E make_directory ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}
  COMMAND ${CMAKE_COMMAND} -E create_symlink
          libibverbs.so.1 ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libverbena-ibverbs.so
  COMMAND ${CMAKE_COMMAND} -E create_symlink
          librdmacm.so.1 ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libverbena-rdmacm.so
  VERBATIM)
