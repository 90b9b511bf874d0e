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

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/cli/CMakeLists.txt)
  add_subdirectory(cli)
endif()
