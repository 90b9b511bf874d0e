/* Explaining the calls that fail. */
#pragma once

#include "base/compiler.h"

/* Notes that `verb` failed, with the reason that the provider left. Returns `err`. */
VB_COLD int vb_check_refused(const char *verb, int err);

/* Passes on what the layer below returned. */
static inline int vb_check_result(const char *verb, int err)
{
	if (vb_unlikely(err))
		vb_check_refused(verb, err);
	return err;
}

/* For a verb that refuses before it reaches the layers. Silent unless checking. Sets errno. */
VB_COLD int vb_check_refuse(const char *verb, int err, const char *reason);

static inline void *vb_check_refuse_null(const char *verb, int err, const char *reason)
{
	vb_check_refuse(verb, err, reason);
	return NULL;
}
