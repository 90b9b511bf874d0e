/* A line of text that is put together from parts. What does not fit is left out. */
#pragma once

#include "base/compiler.h"

/* Starts zeroed. */
struct vb_phrase {
	size_t length;
	char text[768];
};

void vb_say(struct vb_phrase *phrase, const char *format, ...) VB_PRINTF(2, 3);

/* As "A|B". `names` has an entry for each bit from the lowest; a bit with none is given in hex. */
void vb_say_flags(struct vb_phrase *phrase, unsigned flags, const char *const *names, size_t count);

void vb_say_duration(struct vb_phrase *phrase, uint64_t nanoseconds);
void vb_say_gid(struct vb_phrase *phrase, const uint8_t gid[16]);
