include_directories(${CMAKE_CURRENT_SOURCE_DIR})
set(CMAKE_C_VISIBILITY_PRESET hidden)
add_compile_definitions(VERBENA_VERSION_TEXT="${PROJECT_VERSION}")

# Sets `variable` to the C files in the given folders.
function(room_sources variable)
  list(TRANSFORM ARGN APPEND /*.c OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# Everything in libibverbs, compiled once. The command and white-box tests take parts from the archive.
room_sources(verbs_sources base fabric memory object transport link provider check fault verbs)
add_library(vb_objects OBJECT ${verbs_sources})
add_library(vb_archive STATIC $<TARGET_OBJECTS:vb_objects>)
target_include_directories(vb_archive PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(vb_archive PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

# These libraries enter other people's processes, and run a thread there: they are never unloaded.
function(add_preloaded_library name)
  add_library(${name} SHARED ${ARGN})
  target_link_options(${name} PRIVATE LINKER:-z,nodelete LINKER:-z,now)
  set_target_properties(${name} PROPERTIES BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH $ORIGIN)
endfunction()

function(use_version_script target script)
  target_link_options(${target} PRIVATE LINKER:--version-script=${script})
  set_target_properties(${target} PROPERTIES SOVERSION 1 LINK_DEPENDS ${script})
endfunction()

foreach(version RANGE 20 99)
  string(APPEND PRIVATE_NODES "IBVERBS_PRIVATE_${version} {};\n")
endforeach()
configure_file(verbs/libibverbs.map.in libibverbs.map @ONLY)

add_preloaded_library(ibverbs $<TARGET_OBJECTS:vb_objects>)
use_version_script(ibverbs ${CMAKE_CURRENT_BINARY_DIR}/libibverbs.map)
target_link_libraries(ibverbs PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(ibverbs PRIVATE LINKER:-Bsymbolic-functions)

# The data path is inlined across rooms.
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND NOT VERBENA_SANITIZE)
  target_compile_options(vb_objects PRIVATE -flto)
  # Both turn small structures into code that is slower to start than the whole request should be.
  target_compile_options(vb_objects PRIVATE -fno-tree-slp-vectorize)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    target_compile_options(vb_objects PRIVATE -mmemset-strategy=vector_loop:256:noalign,libcall:-1:noalign)
  endif()
  target_link_options(ibverbs PRIVATE -flto=auto)
  target_link_options(vb_archive INTERFACE -flto=auto)
endif()

room_sources(cm_sources cm)
add_preloaded_library(rdmacm ${cm_sources})
use_version_script(rdmacm ${CMAKE_CURRENT_SOURCE_DIR}/cm/librdmacm.map)
target_link_libraries(rdmacm PRIVATE ibverbs Threads::Threads)
target_link_options(rdmacm PRIVATE LINKER:-Bsymbolic-functions)

room_sources(shim_sources shim)
add_preloaded_library(verbena-shim ${shim_sources} dat/registry.c)
target_link_libraries(verbena-shim PRIVATE ibverbs ${CMAKE_DL_LIBS})
include(shim/versions.cmake)

add_subdirectory(dat)
add_subdirectory(cli)
