/* Where this installation's libraries are, in the forms that the dynamic loader takes. */
#pragma once

#include <stdbool.h>

/* Both return new strings, and fail the command if the loader could not use them. */
char *vb_library_directory(void);
char *vb_preload_list(const char *directory);

/* Whether an LD_PRELOAD entry names a library that we supply, from whichever installation. */
bool vb_is_preloaded_library(const char *entry);
