/* A user's own directory within one that all users share, where anyone can take any name. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "base/error.h"

/*
 * Finds or creates it in the directory `path`, appends its name to `path`, and returns a descriptor
 * or -1. A user's processes agree on it, whatever names others take or give up. ENOENT: try again.
 */
int vb_own_place_open(char path[PATH_MAX], struct vb_error *error);
