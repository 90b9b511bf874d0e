/* --check: a layer over a provider that reports what works only by luck. See docs/checking.md. */
#pragma once

#include <stdatomic.h>

#include "base/layer.h"

/* Starts the checks, the first time, if the environment asks for them. */
bool vb_check_is_on(void);

/* Whether they have started. */
extern atomic_bool vb_checking;

vb_layer_attach vb_check_attach;

/* For verbs that never reach a table. False, with a report, if the object has been destroyed. */
bool vb_check_is_usable(const char *verb, struct ibv_context *context, const void *object);
