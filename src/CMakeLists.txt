include_directories(${CMAKE_CURRENT_SOURCE_DIR})
set(CMAKE_C_VISIBILITY_PRESET hidden)
add_compile_definitions(VERBENA_VERSION_TEXT="${PROJECT_VERSION}")

# Sets `variable` to the C files in the given folders.
function(room_sources variable)
  list(TRANSFORM ARGN APPEND /*.c OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

room_sources(fabric_sources base fabric)
add_library(vb_fabric STATIC ${fabric_sources})
target_include_directories(vb_fabric PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(vb_fabric PUBLIC Threads::Threads)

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

# The fabric's sources again, not its archive: the data path is inlined across rooms.
room_sources(verbs_sources memory object transport link provider verbs)
add_preloaded_library(ibverbs ${fabric_sources} ${verbs_sources})
use_version_script(ibverbs ${CMAKE_CURRENT_BINARY_DIR}/libibverbs.map)
target_link_libraries(ibverbs PRIVATE Threads::Threads)
target_link_options(ibverbs PRIVATE LINKER:-Bsymbolic-functions)

if(CMAKE_C_COMPILER_ID STREQUAL GNU AND NOT VERBENA_SANITIZE)
  target_compile_options(ibverbs PRIVATE -flto)
  target_link_options(ibverbs PRIVATE -flto=auto)
endif()

room_sources(cm_sources cm)
add_preloaded_library(rdmacm ${cm_sources})
use_version_script(rdmacm ${CMAKE_CURRENT_SOURCE_DIR}/cm/librdmacm.map)
target_link_libraries(rdmacm PRIVATE ibverbs Threads::Threads)
target_link_options(rdmacm PRIVATE LINKER:-Bsymbolic-functions)

room_sources(shim_sources shim)
add_preloaded_library(verbena-shim ${shim_sources})
target_link_libraries(verbena-shim PRIVATE ibverbs ${CMAKE_DL_LIBS})
include(shim/versions.cmake)

add_subdirectory(cli)
