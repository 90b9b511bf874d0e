# The libc calls that only --check intercepts. They have a library of their own, so that no other
# run pays for them.
folder_sources(watch_sources watch)
add_preloaded_library(verbena-watch ${watch_sources})
target_link_libraries(verbena-watch PRIVATE ibverbs ${CMAKE_DL_LIBS})
# A sanitizer calls free() before it is ready for instrumented code.
target_compile_options(verbena-watch PRIVATE -fno-sanitize=all -U_FORTIFY_SOURCE)
