/* --real: runs the program on the host's own devices. See docs/real-cards.md. */
#pragma once

#include <infiniband/verbs.h>

#include "cli/command.h"
#include "fabric/settings.h"

extern const struct vb_option vb_real_options[];

bool vb_real_wanted(void);

/* Fails the command if a setting cannot work on a real device, or if there is none. */
void vb_require_real(const struct vb_settings *settings);

/* Of the system's libibverbs. Both fail the command if there is none. The list ends in NULL. */
void *vb_real_function(const char *name);
struct ibv_device **vb_real_devices(void);

/* For LD_PRELOAD, as a new string. */
char *vb_real_preload_list(const char *directory);
