/* What the user chose. Settings travel as environment variables, so children inherit them. */
#pragma once

#include <limits.h>
#include <net/if.h>

#include "base/error.h"

enum {
	VB_MAX_DEVICES = 16,
	VB_MAX_FABRIC_NAME = 64
};

enum vb_memory_mode {
	VB_MEMORY_AUTO,
	VB_MEMORY_COPY,
	VB_MEMORY_SHARE
};

struct vb_settings {
	char directory[PATH_MAX]; /* VERBENA_DIR; empty for the user's default place */
	char fabric[VB_MAX_FABRIC_NAME + 1];
	enum vb_memory_mode memory;
	unsigned devices;
	char stats[PATH_MAX];			   /* VERBENA_STATS; empty for no report */
	char netdev[VB_MAX_DEVICES * IF_NAMESIZE]; /* the interfaces to serve; empty for none */
	char netdevs[VB_MAX_DEVICES][IF_NAMESIZE]; /* each of those */
	unsigned netdev_count;
	bool link_is_wire;
	bool quiet;
	char log[PATH_MAX];	/* empty for stderr */
	char profile[PATH_MAX]; /* a name or a file; empty for the default */
	char capture[PATH_MAX]; /* empty for none */
};

/* Whether traffic within the host goes as packets too. */
static inline bool vb_settings_force_wire(const struct vb_settings *settings)
{
	return settings->link_is_wire || settings->capture[0];
}

/*
 * Checks and stores one value. The error names the value and what would be valid, but not the
 * variable: the caller knows whether the user typed that or a flag.
 */
bool vb_settings_set(struct vb_settings *settings, const char *variable, const char *value,
		     struct vb_error *error);

/* The defaults, overridden by the environment. An empty variable counts as unset. */
bool vb_settings_load(struct vb_settings *settings, struct vb_error *error);

/* Reads this process's settings, the first time that it is called. */
bool vb_settings_init(struct vb_error *error);

/* Valid once vb_settings_init() has succeeded. */
const struct vb_settings *vb_settings(void);
