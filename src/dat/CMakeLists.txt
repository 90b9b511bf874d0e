find_path(DAT_INCLUDE_DIR dat2/udat.h)
if(DAT_INCLUDE_DIR)
  # It may run on the system's libibverbs, so it has its own copy of the descriptor checks.
  file(GLOB sources CONFIGURE_DEPENDS *.c ../base/descriptor.c)
  # Apart from the library, so that a cross build with only the headers still compiles it.
  add_library(dat_objects OBJECT ${sources})
  target_include_directories(dat_objects SYSTEM PRIVATE ${DAT_INCLUDE_DIR})
endif()
if(NOT DAT_INCLUDE_DIR OR NOT DAT_LIBRARY)
  message(STATUS "libdapl-dev is missing, so there is no uDAPL provider")
  return()
endif()

# Never unloaded: libdat2 follows a freed handle to the provider's table, even after the last close.
add_preloaded_library(verbena-dat $<TARGET_OBJECTS:dat_objects> $<TARGET_OBJECTS:vb_hiding>)
target_link_libraries(verbena-dat PRIVATE rdmacm ibverbs ${DAT_LIBRARY} Threads::Threads)
# With no search path of its own, it takes whichever libibverbs the program runs on.
set_target_properties(verbena-dat PROPERTIES SKIP_BUILD_RPATH ON INSTALL_RPATH "")
if(whole_program_optimization)
  target_compile_options(dat_objects PRIVATE -flto)
  target_link_options(verbena-dat PRIVATE -flto=auto)
endif()
