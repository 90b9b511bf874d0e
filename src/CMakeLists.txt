include_directories(${CMAKE_CURRENT_SOURCE_DIR})
set(CMAKE_C_VISIBILITY_PRESET hidden)
add_compile_definitions(VERBENA_VERSION_TEXT="${PROJECT_VERSION}")

if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_BUILD_TYPE MATCHES Rel AND NOT VERBENA_SANITIZE)
  set(whole_program_optimization ON)
endif()

# Sets `variable` to the C files in the given folders.
function(folder_sources variable)
  list(TRANSFORM ARGN APPEND /*.c OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# Everything in libibverbs, compiled once. The command and white-box tests take parts from the archive.
folder_sources(verbs_sources base devtools fabric memory object transport link provider check fault
               hostile trace verbs)
add_library(vb_objects OBJECT ${verbs_sources})
add_library(vb_archive STATIC $<TARGET_OBJECTS:vb_objects>)
target_include_directories(vb_archive PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(vb_archive PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

# These libraries enter other people's processes, and run a thread there: they are never unloaded.
function(add_preloaded_library name)
  add_library(${name} SHARED ${ARGN})
  target_link_options(${name} PRIVATE LINKER:-z,nodelete LINKER:-z,now)
  set_target_properties(${name} PROPERTIES BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH $ORIGIN)
  set_property(GLOBAL APPEND PROPERTY VERBENA_LIBRARIES ${name})
endfunction()

# cli/libraries.c says why a library has a second name.
function(add_alias name)
  set(alias ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libverbena-${name}.so)
  add_custom_command(TARGET ${name} POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE_NAME:${name}> ${alias}
    VERBATIM)
  set_property(GLOBAL APPEND PROPERTY VERBENA_ALIASES ${alias})
endfunction()

# Makes a library stand in for rdma-core's of that name.
function(replace_system_library name script)
  target_link_options(${name} PRIVATE LINKER:--version-script=${script} LINKER:-Bsymbolic-functions)
  set_target_properties(${name} PROPERTIES SOVERSION 1 LINK_DEPENDS ${script})
  add_alias(${name})
endfunction()

foreach(version RANGE 20 99)
  string(APPEND PRIVATE_NODES "IBVERBS_PRIVATE_${version} {};\n")
  list(APPEND private_versions ${version})
endforeach()
list(JOIN private_versions , private_versions)
# Link-time optimization would part its assembler statements from the functions that they name.
set_source_files_properties(verbs/vendor.c PROPERTIES
  COMPILE_DEFINITIONS VB_PRIVATE_NODES="${private_versions}"
  COMPILE_OPTIONS -fno-lto)
configure_file(verbs/libibverbs.map.in libibverbs.map @ONLY)

add_preloaded_library(ibverbs $<TARGET_OBJECTS:vb_objects>)
replace_system_library(ibverbs ${CMAKE_CURRENT_BINARY_DIR}/libibverbs.map)
target_link_libraries(ibverbs PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# The data path is inlined across folders.
if(whole_program_optimization)
  target_compile_options(vb_objects PRIVATE -flto)
  # gcc would merge the copies of a static inline function, and then fail to inline the one left.
  target_compile_options(vb_objects PRIVATE -fno-ipa-icf)
  # Both turn small structures into code that is slower to start than the whole request should be.
  target_compile_options(vb_objects PRIVATE -fno-tree-slp-vectorize)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    target_compile_options(vb_objects PRIVATE -mmemset-strategy=vector_loop:256:noalign,libcall:-1:noalign)
  endif()
  target_link_options(ibverbs PRIVATE -flto=auto -fno-ipa-icf)
  target_link_options(vb_archive INTERFACE -flto=auto)
endif()

# librdmacm and the uDAPL library each have their own copy of these.
set(copied_tools base/hash.c devtools/imports.c devtools/thread_sanitizer.c)
# The uDAPL library may run on the system's libibverbs, so it cannot share the rest with ours.
add_library(vb_hiding OBJECT ${copied_tools} base/clock.c base/lifecycle.c base/lock_rank.c
            base/spin.c)
target_compile_definitions(vb_hiding PRIVATE VB_PRIVATE_COPY)

folder_sources(cm_sources cm)
add_preloaded_library(rdmacm ${cm_sources} ${copied_tools})
replace_system_library(rdmacm ${CMAKE_CURRENT_SOURCE_DIR}/cm/librdmacm.map)
target_link_libraries(rdmacm PRIVATE ibverbs Threads::Threads)

folder_sources(shim_sources shim)
add_preloaded_library(verbena-shim ${shim_sources})
target_link_libraries(verbena-shim PRIVATE ibverbs ${CMAKE_DL_LIBS})
include(shim/versions.cmake)
include(watch/library.cmake)
include(real/library.cmake)

add_subdirectory(dat)
add_subdirectory(cli)
