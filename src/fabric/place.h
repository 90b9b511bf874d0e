/* Where a user's fabrics are, and whether a directory there is safe to use. */
#pragma once

#include "fabric/directory.h"

/*
 * Creates if need be, checks and opens the fabric's directory, as `home`. ENOENT with a valid place
 * means that its last user has just removed it: try again.
 */
bool vb_place_open(struct vb_directory *directory, const struct vb_settings *settings,
		   struct vb_error *error);

/* Removes the directory if it is empty, and then the user's own place if that is. */
void vb_place_remove(const struct vb_directory *directory);
