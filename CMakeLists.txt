cmake_minimum_required(VERSION 3.16)
project(verbena VERSION 0.1.0 LANGUAGES C)

option(VERBENA_WERROR "Treat compiler warnings as errors" OFF)
set(VERBENA_SANITIZE "" CACHE STRING "Sanitizers to build with: address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra)
if(VERBENA_WERROR)
  add_compile_options(-Werror)
endif()
if(VERBENA_SANITIZE)
  add_compile_options(-fsanitize=${VERBENA_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${VERBENA_SANITIZE})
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
include_directories(SYSTEM ${VERBS_INCLUDE_DIR})

if(EXISTS ${PROJECT_SOURCE_DIR}/src/CMakeLists.txt)
  add_subdirectory(src)
endif()
add_subdirectory(tests EXCLUDE_FROM_ALL)
