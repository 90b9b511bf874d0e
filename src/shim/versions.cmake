# The shim exports the memory calls under libc's own symbol version: see memory.c. It has
# both of glob's versions: see searches.c.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  set(libc_version GLIBC_2.17)
else()
  set(libc_version GLIBC_2.2.5)
endif()
set(shim_script ${CMAKE_CURRENT_BINARY_DIR}/shim.map)
file(GENERATE OUTPUT ${shim_script} CONTENT "${libc_version} { local: verbena_shim_*; };\nGLIBC_2.27 {};\n")
target_link_options(verbena-shim PRIVATE LINKER:--version-script=${shim_script})
target_compile_definitions(verbena-shim PRIVATE VB_LIBC_VERSION="${libc_version}")
