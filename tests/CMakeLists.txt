# The target `tests` builds every test program into tests/<folder>/ of the build tree.
find_library(CMOCKA_LIBRARY cmocka)
if(NOT CMOCKA_LIBRARY)
  message(STATUS "cmocka is missing, so the tests cannot be built")
  return()
endif()

# Tests link the system's library, as any program does, so they also run on other devices.
set(test_libraries ${SYSTEM_CM_LIBRARY} ${SYSTEM_VERBS_LIBRARY} ${CMOCKA_LIBRARY} Threads::Threads
                   ${CMAKE_DL_LIBS})

include_directories(${CMAKE_CURRENT_SOURCE_DIR})
add_custom_target(tests)

# For programs that have the verbs linked in. A provider registers itself, so nothing refers to it,
# and the linker would leave it in the archive.
add_library(vb_static_verbs INTERFACE)
target_link_libraries(vb_static_verbs INTERFACE vb_archive)
target_link_options(vb_static_verbs INTERFACE LINKER:--undefined=vb_software_provider)

function(add_test_program source)
  get_filename_component(folder ${source} DIRECTORY)
  get_filename_component(name ${source} NAME_WE)
  add_program(${folder} ${source} ${ARGN})
  add_dependencies(tests ${folder}-${name})
  # Optimizing a test takes longer than running it. The code that tests share is optimized, and so
  # is the suite whose stacks --check has to report.
  if(NOT folder STREQUAL check)
    target_compile_options(${folder}-${name} PRIVATE -O0
                           $<$<C_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  endif()
endfunction()

# Sets `result` to a target holding the folder's sources that are not tests, if it has any.
function(shared_test_code folder result)
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${folder}/*.c)
  list(FILTER sources EXCLUDE REGEX "/test_[^/]*$")
  set(${result} "" PARENT_SCOPE)
  if(sources)
    if(NOT TARGET ${folder}-shared)
      add_library(${folder}-shared OBJECT ${sources})
    endif()
    set(${result} ${folder}-shared PARENT_SCOPE)
  endif()
endfunction()

shared_test_code(support support_code)
file(GLOB suites CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.c)
foreach(suite IN LISTS suites)
  get_filename_component(folder ${suite} DIRECTORY)
  shared_test_code(${folder} folder_code)
  if(folder STREQUAL protocol)
    # These call the library's insides, so they have it linked in.
    target_link_libraries(${folder_code} PRIVATE vb_archive)
    add_test_program(${suite} ${support_code} ${folder_code} vb_static_verbs ${CMOCKA_LIBRARY})
  else()
    add_test_program(${suite} ${support_code} ${folder_code} ${test_libraries}
                     $<$<STREQUAL:${folder},dat>:${DAT_LIBRARY}>)
  endif()
endforeach()
add_subdirectory(fuzz)

# MPI leaks by design, so it has no sanitized build.
if(MPI_C_FOUND AND NOT VERBENA_SANITIZE)
  add_test_program(middleware/mpi_check.c MPI::MPI_C)
endif()

# Each file in tools/ is a whole program that the Python tests run.
file(GLOB tools CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} tools/*.c)
foreach(tool IN LISTS tools)
  add_test_program(${tool} ${SYSTEM_CM_LIBRARY} ${SYSTEM_VERBS_LIBRARY} Threads::Threads)
endforeach()
target_include_directories(tools-cm_listeners PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(tools-two_providers PRIVATE ${PROJECT_SOURCE_DIR}/src)

function(add_test_preload folder name)
  add_library(${folder}-${name} MODULE ${folder}/${name}.c)
  set_target_properties(${folder}-${name} PROPERTIES
    PREFIX "" OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  target_link_libraries(${folder}-${name} PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(tests ${folder}-${name})
endfunction()

add_test_preload(middleware linger)
add_test_preload(real conceal)

# The target `selected` builds the targets that tools/build_tests.py lists, all in parallel.
set(VERBENA_SELECTED "" CACHE STRING "The targets that the target `selected` builds")
add_custom_target(selected)
foreach(target IN LISTS VERBENA_SELECTED)
  if(TARGET ${target})
    add_dependencies(selected ${target})
  endif()
endforeach()
