/* --check: a layer over a provider that reports what works only by luck. See docs/checking.md. */
#pragma once

#include <stdatomic.h>

#include "base/provider.h"

/* Starts the checks, the first time, if the environment asks for them. */
bool vb_check_is_on(void);

/* Whether they have started. */
extern atomic_bool vb_checking;

/*
 * The table that a new context is to use: `below` itself when this layer is off. NULL if there is
 * no memory.
 */
const struct vb_ops *vb_check_layer(struct vb_context *context, const struct vb_ops *below);

/* For verbs that never reach a table. False, with a report, if the object has been destroyed. */
bool vb_check_is_usable(const char *verb, const void *object);
