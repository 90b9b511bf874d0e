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

/* The defaults, changed by the profile that the settings name. */
bool vb_profile_load(const struct vb_settings *settings, struct vb_profile *profile,
		     struct vb_error *error);
