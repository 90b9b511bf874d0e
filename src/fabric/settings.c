/* Parses and checks the VERBENA_* environment variables. */
#include "fabric/settings.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/explain.h"

static bool set_directory(struct vb_settings *settings, const char *value, struct vb_error *error)
{
	size_t length = strlen(value);

	if (length + VB_MAX_FABRIC_NAME + 2 > sizeof(settings->directory))
		return vb_fail(error, ENAMETOOLONG, "the path is too long");
	memcpy(settings->directory, value, length + 1);
	return true;
}

static bool set_fabric(struct vb_settings *settings, const char *value, struct vb_error *error)
{
	static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
				      "0123456789._-";
	size_t length = strlen(value);

	if (!length || length > VB_MAX_FABRIC_NAME || value[0] == '.' || value[0] == '-' ||
	    strspn(value, allowed) != length)
		return vb_fail(error, EINVAL,
			       "'%.80s' is not a fabric name: use 1 to %d letters, digits, '.', "
			       "'_' or '-', not starting with '.' or '-'",
			       value, VB_MAX_FABRIC_NAME);
	memcpy(settings->fabric, value, length + 1);
	return true;
}

static bool set_memory(struct vb_settings *settings, const char *value, struct vb_error *error)
{
	static const char *const names[] = {
		[VB_MEMORY_AUTO] = "auto",
		[VB_MEMORY_COPY] = "copy",
		[VB_MEMORY_SHARE] = "share",
	};

	for (unsigned mode = 0; mode < VB_COUNT(names); mode++) {
		if (!strcasecmp(value, names[mode])) {
			settings->memory = mode;
			return true;
		}
	}
	return vb_fail(error, EINVAL, "'%.80s' is not a memory mode: use auto, copy or share",
		       value);
}

static bool set_devices(struct vb_settings *settings, const char *value, struct vb_error *error)
{
	char *end;
	long count = strtol(value, &end, 10);

	if (*end || count < 1 || count > VB_MAX_DEVICES)
		return vb_fail(error, EINVAL, "'%.80s' is not a number of devices: use 1 to %d",
			       value, VB_MAX_DEVICES);
	settings->devices = (unsigned)count;
	return true;
}

static bool set_file(char path[PATH_MAX], const char *value, struct vb_error *error)
{
	size_t length = strlen(value);

	if (!length || length >= PATH_MAX)
		return vb_fail(error, EINVAL, "the path is %s", length ? "too long" : "empty");
	memcpy(path, value, length + 1);
	return true;
}

static bool set_stats(struct vb_settings *settings, const char *value, struct vb_error *error)
{
	return set_file(settings->stats, value, error);
}

static bool set_capture(struct vb_settings *settings, const char *value, struct vb_error *error)
{
	return set_file(settings->capture, value, error);
}

static bool set_log(struct vb_settings *settings, const char *value, struct vb_error *error)
{
	return set_file(settings->log, value, error);
}

static bool set_profile(struct vb_settings *settings, const char *value, struct vb_error *error)
{
	return set_file(settings->profile, value, error);
}

static bool set_quiet(struct vb_settings *settings, const char *value, struct vb_error *error)
{
	settings->quiet = !strcmp(value, "1");
	return settings->quiet || !strcmp(value, "0") ||
	       vb_fail(error, EINVAL, "'%.80s' is not a switch: use 0 or 1", value);
}

static bool add_netdev(struct vb_settings *settings, const char *name, size_t length,
		       struct vb_error *error)
{
	if (!length || length >= IF_NAMESIZE)
		return vb_fail(error, EINVAL, "'%.*s' is not the name of a network interface",
			       length < 80 ? (int)length : 80, name);
	for (unsigned i = 0; i < settings->netdev_count; i++) {
		if (!strncmp(settings->netdevs[i], name, length) && !settings->netdevs[i][length])
			return true;
	}
	if (settings->netdev_count == VB_MAX_DEVICES)
		return vb_fail(error, EINVAL, "there can be at most %d interfaces", VB_MAX_DEVICES);

	char *end = strchr(settings->netdev, 0);

	if (settings->netdev_count)
		*end++ = ' ';
	*(char *)mempcpy(end, name, length) = 0;
	memcpy(settings->netdevs[settings->netdev_count++], end, length + 1);
	return true;
}

/* Spaces part the names, because no name can have one. */
static bool set_netdev(struct vb_settings *settings, const char *value, struct vb_error *error)
{
	settings->netdev_count = 0;
	settings->netdev[0] = 0;
	value += strspn(value, " ");
	do {
		size_t length = strcspn(value, " ");

		if (!add_netdev(settings, value, length, error))
			return false;
		value += length + strspn(value + length, " ");
	} while (*value);
	return true;
}

static bool set_link(struct vb_settings *settings, const char *value, struct vb_error *error)
{
	settings->link_is_wire = !strcasecmp(value, "wire");
	return settings->link_is_wire || !strcasecmp(value, "auto") ||
	       vb_fail(error, EINVAL, "'%.80s' is not a link: use auto or wire", value);
}

static const struct variable {
	const char *name;
	bool (*set)(struct vb_settings *settings, const char *value, struct vb_error *error);
} variables[] = {
	{ "VERBENA_DIR", set_directory },   { "VERBENA_FABRIC", set_fabric },
	{ "VERBENA_MEMORY", set_memory },   { "VERBENA_DEVICES", set_devices },
	{ "VERBENA_STATS", set_stats },	    { "VERBENA_NETDEV", set_netdev },
	{ "VERBENA_LINK", set_link },	    { "VERBENA_CAPTURE", set_capture },
	{ "VERBENA_LOG", set_log },	    { "VERBENA_QUIET", set_quiet },
	{ "VERBENA_PROFILE", set_profile },
};

bool vb_settings_set(struct vb_settings *settings, const char *variable, const char *value,
		     struct vb_error *error)
{
	for (size_t i = 0; i < VB_COUNT(variables); i++) {
		if (!strcmp(variable, variables[i].name))
			return variables[i].set(settings, value, error);
	}
	return vb_fail(error, EINVAL, "%s is not a setting", variable);
}

bool vb_settings_load(struct vb_settings *settings, struct vb_error *error)
{
	*settings = (struct vb_settings){ .fabric = "default", .devices = 1 };
	for (size_t i = 0; i < VB_COUNT(variables); i++) {
		const char *value = getenv(variables[i].name);
		struct vb_error cause;

		if (value && *value && !variables[i].set(settings, value, &cause))
			return vb_fail(error, cause.code, "%s: %s", variables[i].name, cause.text);
	}
	settings->devices = VB_MAX(settings->devices, settings->netdev_count);
	return true;
}

static struct vb_settings own_settings;
static struct vb_error own_error;

static void load_own_settings(void)
{
	vb_settings_load(&own_settings, &own_error);
	vb_explain_configure(own_settings.quiet, own_settings.log);
}

bool vb_settings_init(struct vb_error *error)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load_own_settings);
	if (own_error.code)
		*error = own_error;
	return !own_error.code;
}

const struct vb_settings *vb_settings(void)
{
	return &own_settings;
}
