if(NOT DAT_LIBRARY)
  message(STATUS "libdapl-dev is missing, so the uDAPL provider is not built")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/registry.c$")

# Never unloaded: libdat2 follows a freed handle to the provider's table, even after the last close.
add_preloaded_library(verbena-dat ${sources})
target_link_libraries(verbena-dat PRIVATE rdmacm ibverbs ${DAT_LIBRARY} Threads::Threads)
# With no search path of its own, it takes whichever libibverbs the program runs on.
set_target_properties(verbena-dat PROPERTIES SKIP_BUILD_RPATH ON INSTALL_RPATH "")
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND NOT VERBENA_SANITIZE)
  target_compile_options(verbena-dat PRIVATE -flto)
  target_link_options(verbena-dat PRIVATE -flto=auto)
endif()
