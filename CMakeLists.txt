cmake_minimum_required(VERSION 3.16)
project(verbena VERSION 0.1.0 LANGUAGES C)

option(VERBENA_WERROR "Treat compiler warnings as errors" OFF)
option(VERBENA_FUZZ "Instrument the code for libFuzzer; needs clang" OFF)
set(VERBENA_SANITIZE "" CACHE STRING "Sanitizers to build with: address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Packaging takes the target `product`, not the examples and the benchmarks.
set(CMAKE_SKIP_INSTALL_ALL_DEPENDENCY ON)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra)
# Unoptimized, gcc cannot see that a function keeps a pointer without reading through it.
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND NOT CMAKE_BUILD_TYPE MATCHES Rel)
  add_compile_options(-Wno-maybe-uninitialized)
endif()
if(VERBENA_WERROR)
  add_compile_options(-Werror)
endif()
if(VERBENA_SANITIZE)
  add_compile_options(-fsanitize=${VERBENA_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${VERBENA_SANITIZE})
  add_compile_definitions(VB_CHECKS_LOCK_RANKS)
endif()
if(VERBENA_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

# The build tree has the layout of an installation. The command finds the libraries relative to
# itself, and their private directory keeps them from shadowing the system's.
set(VERBENA_LIBRARY_DIR lib/verbena)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${VERBENA_LIBRARY_DIR})

find_package(Threads REQUIRED)
find_path(VERBS_INCLUDE_DIR infiniband/verbs.h)
if(NOT VERBS_INCLUDE_DIR)
  message(FATAL_ERROR "infiniband/verbs.h is missing: install libibverbs-dev")
endif()
find_path(CM_INCLUDE_DIR rdma/rdma_cma.h)
if(NOT CM_INCLUDE_DIR)
  message(FATAL_ERROR "rdma/rdma_cma.h is missing: install librdmacm-dev")
endif()
include_directories(SYSTEM ${VERBS_INCLUDE_DIR} ${CM_INCLUDE_DIR})

find_library(SYSTEM_VERBS_LIBRARY ibverbs)
find_library(DAT_LIBRARY dat2)
find_library(SYSTEM_CM_LIBRARY rdmacm)

# The target FOLDER-NAME, for FOLDER/NAME.c. It is built into FOLDER/, and linked with what follows.
function(add_program folder source)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${folder}-${name} ${source})
  set_target_properties(${folder}-${name} PROPERTIES
    OUTPUT_NAME ${name}
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  target_link_libraries(${folder}-${name} PRIVATE ${ARGN})
endfunction()

# Each C file of the folder is one program, linked with the system's library as a user's would be.
function(add_verbs_programs folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c)
  foreach(source IN LISTS sources)
    add_program(${folder} ${source} ${SYSTEM_VERBS_LIBRARY})
  endforeach()
endfunction()

add_subdirectory(src)
add_subdirectory(packaging)

# Only programs link the system's libraries, which a cross build may not have.
if(NOT SYSTEM_VERBS_LIBRARY OR NOT SYSTEM_CM_LIBRARY)
  message(STATUS "libibverbs or librdmacm is missing, so only the product is built")
  return()
endif()

add_verbs_programs(examples)
add_verbs_programs(bench)
foreach(program examples-dat_ud bench-dat_peers)
  if(DAT_LIBRARY)
    target_link_libraries(${program} PRIVATE ${DAT_LIBRARY})
  else()
    set_target_properties(${program} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endforeach()
target_link_libraries(bench-connect PRIVATE ${SYSTEM_CM_LIBRARY})
target_link_libraries(examples-failover PRIVATE ${SYSTEM_CM_LIBRARY})
find_package(MPI QUIET COMPONENTS C)
if(MPI_C_FOUND)
  target_link_libraries(bench-all_to_all PRIVATE MPI::MPI_C)
else()
  set_target_properties(bench-all_to_all PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
add_subdirectory(tests EXCLUDE_FROM_ALL)
