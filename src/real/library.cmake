# --real: the layers, over the system's rdma-core. It takes them from the archive.
file(GLOB real_sources CONFIGURE_DEPENDS real/*.c)
list(FILTER real_sources EXCLUDE REGEX /front.c$)
set(real_script ${CMAKE_CURRENT_SOURCE_DIR}/real/real.map)
add_preloaded_library(verbena-real ${real_sources})
target_link_libraries(verbena-real PRIVATE vb_archive)
target_link_options(verbena-real PRIVATE LINKER:--version-script=${real_script}
                    LINKER:-Bsymbolic-functions)
# With an RPATH, it would find our libibverbs before the system's.
set_target_properties(verbena-real PROPERTIES LINK_DEPENDS ${real_script} INSTALL_RPATH "")
set_source_files_properties(real/loading.c PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")

# These must find the system's library, so they have no RPATH. Ours only lends its soname.
foreach(library ibverbs rdmacm)
  add_preloaded_library(verbena-real-${library} real/front.c)
  target_link_options(verbena-real-${library} PRIVATE LINKER:--no-as-needed)
  target_link_libraries(verbena-real-${library} PRIVATE verbena-real ${library})
  set_target_properties(verbena-real-${library} PROPERTIES SKIP_BUILD_RPATH ON INSTALL_RPATH "")
endforeach()

# What --check needs to see of libc.
add_preloaded_library(verbena-real-watch real/watch/hooks.c shim/memory.c watch/heap.c)
target_link_libraries(verbena-real-watch PRIVATE verbena-real ${CMAKE_DL_LIBS})
target_compile_options(verbena-real-watch PRIVATE -fno-sanitize=all)
target_compile_definitions(verbena-real-watch PRIVATE VB_LIBC_VERSION="${libc_version}")
target_link_options(verbena-real-watch PRIVATE
                    LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/real-watch.map)
file(GENERATE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/real-watch.map
     CONTENT "${libc_version} { local: verbena_*; };\n")
