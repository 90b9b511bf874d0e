/* Gives the frames of a stack their functions, files, lines and inlined calls. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

/* Reads the module at `path` from a descriptor, which it takes over. */
void vb_frames_use_file(const char *path, int fd);

/* Fills in each frame of a list from its module and offset, unless that has been done. */
void vb_frames_name(json_t *stack);

/*
 * A new list, with a frame for each inlined call too. Each has a `name`: its function, or else
 * its module and offset.
 */
json_t *vb_frames_flatten(const json_t *stack);

/* Whether a flattened frame is in libc, in one of our libraries or in their inline functions. */
bool vb_frame_is_plumbing(const json_t *frame);

void vb_frames_print(FILE *out, const json_t *stack);
