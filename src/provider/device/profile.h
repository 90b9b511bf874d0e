/* Profiles: a device's limits and features, from a small text file. docs/profiles.md has the
 * format. */
#pragma once

#include "fabric/settings.h"
#include "provider/device/limits.h"

struct vb_profile {
	struct vb_limits limits;
	struct vb_model model;
};

/* Whether a profile's setting is the name of a built-in one, and so no file. */
bool vb_profile_is_built_in(const char *name);

/* Its key in a profile. */
const char *vb_profile_feature_name(enum vb_feature feature);

struct vb_profile_entry {
	const char *key;
	char value[32];	       /* empty if the key is to be left out */
	uint32_t lowered_from; /* 0 unless the profile has more than the key can take */
};

/* The line for each key in turn, from 0. False after the last. */
bool vb_profile_entry_at(const struct vb_profile *profile, size_t index,
			 struct vb_profile_entry *entry);

/* The defaults, changed by the profile that the settings name. */
bool vb_profile_load(const struct vb_settings *settings, struct vb_profile *profile,
		     struct vb_error *error);
