/* Reading a topology file, whose lines are `key = value` as a profile's are. */
#include "cli/cluster/topology.h"

#include <ctype.h>
#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/clock.h"
#include "base/lines.h"
#include "cli/report.h"
#include "fault/values.h"
#include "provider/device/profile.h"

#define DIGITS "0123456789"
#define RAIL "rail"
#define KEYS                                                                                     \
	"use version, nodes, nics, NODE.profile, or a path such as a->b, a<->b, a<->*.rail2 or " \
	"rail2 followed by .latency_us, .gbps, .loss or .cut"

enum {
	FORMAT_VERSION = 1,
	MOST_MICROSECONDS = 60000000,
	MOST_GBPS = 10000,
};

struct reading {
	struct vb_topology *topology;
	char *directory;
	bool nics_are_chosen;
};

static bool read_count(const char *value, uint32_t most, uint32_t *count)
{
	unsigned long number = strtoul(value, NULL, 10);

	*count = (uint32_t)number;
	return !value[strspn(value, DIGITS)] && number && number <= most;
}

static bool is_rail(const char *word)
{
	return !strncasecmp(word, RAIL, strlen(RAIL)) && isdigit((unsigned char)word[strlen(RAIL)]);
}

static uint32_t find_node(const struct vb_topology *topology, const char *name)
{
	uint32_t node = topology->node_count;

	while (node && strcasecmp(topology->nodes[node].name, name) != 0)
		node--;
	return node;
}

static bool add_node(struct vb_topology *topology, const char *name, struct vb_error *error)
{
	static const char allowed[] =
		"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-" DIGITS;
	/* A host name has at most 63 characters, with -rail16 after it. */
	const size_t longest = 56;
	size_t length = strlen(name);

	if (length > longest || strspn(name, allowed) != length || !isalpha((unsigned char)*name) ||
	    name[length - 1] == '-')
		return vb_fail(
			error, EINVAL,
			"'%.80s' is not a node's name: use up to %zu letters, digits or inner "
			"'-', starting with a letter",
			name, longest);
	if (is_rail(name) || strcasestr(name, "-" RAIL) || !strcasecmp(name, "localhost"))
		return vb_fail(error, EINVAL, "'%s' is not a node's name: it means something else",
			       name);
	if (find_node(topology, name))
		return vb_fail(error, EINVAL, "there are two nodes called '%s'", name);
	if (topology->node_count == VB_MAX_NODES)
		return vb_fail(error, EINVAL, "a cluster has at most %d nodes", VB_MAX_NODES);
	memcpy(topology->nodes[++topology->node_count].name, name, length + 1);
	return true;
}

bool vb_topology_set_nodes(struct vb_topology *topology, const char *value, struct vb_error *error)
{
	static const char separators[] = ", \t";
	const char *first = value + strspn(value, separators);

	topology->node_count = 0;
	if (!isalpha((unsigned char)*first)) {
		if (!read_count(value, VB_MAX_NODES, &topology->node_count))
			return vb_fail(
				error, EINVAL,
				"'%.80s' is not valid for nodes: use a whole number from 1 to "
				"%d, or a list of names",
				value, VB_MAX_NODES);
		for (uint32_t node = 1; node <= topology->node_count; node++)
			snprintf(topology->nodes[node].name, sizeof(topology->nodes[node].name),
				 "node%u", node);
		return true;
	}

	char *names = vb_text("%s", value);
	bool added = true;

	for (char *rest = names; rest && added;) {
		const char *name = strsep(&rest, separators);

		added = !*name || add_node(topology, name, error);
	}
	free(names);
	return added;
}

static bool read_node(const struct vb_topology *topology, char *name, uint32_t *node,
		      struct vb_error *error)
{
	name = vb_trim(name);
	*node = find_node(topology, name);
	return *node || !strcmp(name, "*") ||
	       vb_fail(error, EINVAL, "'%.80s' is not a node: %s", name,
		       topology->node_count ? "use one of those in nodes, or *"
					    : "put a line for nodes before this one");
}

static bool set_profile(const struct reading *reading, char *name, const char *value,
			struct vb_error *error)
{
	struct vb_topology *topology = reading->topology;
	struct vb_settings settings = { 0 };
	struct vb_profile profile;
	uint32_t named;

	if (!*value)
		return vb_fail(error, EINVAL, "'' is not valid for profile: use a name or a file");
	if (vb_profile_is_built_in(value) || *value == '/')
		snprintf(settings.profile, sizeof(settings.profile), "%s", value);
	else
		snprintf(settings.profile, sizeof(settings.profile), "%s/%s", reading->directory,
			 value);
	if (!read_node(topology, name, &named, error) ||
	    !vb_profile_load(&settings, &profile, error))
		return false;
	for (uint32_t node = 1; node <= topology->node_count; node++) {
		if (!named || node == named) {
			free(topology->nodes[node].profile);
			topology->nodes[node].profile = vb_text("%s", settings.profile);
		}
	}
	return true;
}

static struct vb_path_conditions *conditions_of(struct vb_topology *topology,
						struct vb_path_key key)
{
	for (size_t i = 0; i < topology->path_count; i++) {
		if (!memcmp(&topology->paths[i].key, &key, sizeof(key)))
			return &topology->paths[i].conditions;
	}

	struct vb_topology_path *paths =
		reallocarray(topology->paths, topology->path_count + 1, sizeof(*paths));

	if (!paths)
		vb_die(VB_EXIT_SETUP, "out of memory");
	topology->paths = paths;
	paths[topology->path_count] = (struct vb_topology_path){ .key = key };
	return &paths[topology->path_count++].conditions;
}

/* `unit` is how many of the stored unit make one of the written. */
static bool read_amount(const char *key, const char *value, unsigned most, uint64_t unit,
			uint64_t *amount, struct vb_error *error)
{
	char *end;
	double number = strtod(value, &end);

	if (end == value || *end || value[strspn(value, DIGITS ".")] || number > most)
		return vb_fail(
			error, EINVAL,
			"'%.80s' is not valid for %s: use a number from 0 to %u, such as 2.5",
			value, key, most);
	*amount = (uint64_t)(number * (double)unit + 0.5);
	return true;
}

static bool read_loss(const char *value, uint32_t *per_million, struct vb_error *error)
{
	double rate;

	if (!vb_read_rate(&rate, value, error))
		return vb_fail(error, EINVAL,
			       "'%.80s' is not valid for loss: use 0 to 1, such as 0.01, or 1%%",
			       value);
	*per_million = (uint32_t)(rate * 1e6 + 0.5);
	return true;
}

static bool set_condition(struct vb_path_conditions *conditions, const char *key, const char *value,
			  struct vb_error *error)
{
	static const char *const switches[] = {
		"off", "on", "no", "yes", "false", "true", "0", "1"
	};

	if (!strcasecmp(key, "latency_us"))
		return read_amount(key, value, MOST_MICROSECONDS, VB_MICROSECOND,
				   &conditions->latency, error);
	if (!strcasecmp(key, "gbps"))
		return read_amount(key, value, MOST_GBPS, 1000000000, &conditions->bits_per_second,
				   error);
	if (!strcasecmp(key, "loss"))
		return read_loss(value, &conditions->loss_per_million, error);
	if (strcasecmp(key, "cut") != 0)
		return vb_fail(error, EINVAL, "'%.80s' is not a key: " KEYS, key);
	for (size_t i = 0; i < VB_COUNT(switches); i++) {
		if (!strcasecmp(value, switches[i])) {
			conditions->is_cut = i % 2;
			return true;
		}
	}
	return vb_fail(error, EINVAL, "'%.80s' is not valid for cut: use on or off", value);
}

static bool read_rail(const struct vb_topology *topology, const char *word, uint32_t *rail,
		      struct vb_error *error)
{
	uint32_t nics = topology->nics ? topology->nics : 1;

	return (is_rail(word) && read_count(word + strlen(RAIL), nics, rail)) ||
	       vb_fail(error, EINVAL,
		       "'%.80s' is not a rail: use rail1 to rail%u, or put more nics before this "
		       "line",
		       word, nics);
}

/* `name` is A->B or A<->B, with or without .railN, or else railN. */
static bool set_path(struct vb_topology *topology, char *name, const char *key, const char *value,
		     struct vb_error *error)
{
	char *arrow = strstr(name, "->"), *dot = strchr(name, '.');
	struct vb_path_key path = { 0 };

	if (!arrow && !is_rail(name))
		return vb_fail(error, EINVAL, "'%.80s.%.80s' is not a key: " KEYS, name, key);
	if (!arrow)
		return read_rail(topology, vb_trim(name), &path.rail, error) &&
		       set_condition(conditions_of(topology, path), key, value, error);

	bool both_ways = arrow > name && arrow[-1] == '<';

	arrow[both_ways ? -1 : 0] = '\0';
	if (dot)
		*dot = '\0';
	if ((dot && !read_rail(topology, vb_trim(dot + 1), &path.rail, error)) ||
	    !read_node(topology, name, &path.from_node, error) ||
	    !read_node(topology, arrow + 2, &path.to_node, error))
		return false;
	if (path.from_node && path.from_node == path.to_node)
		return vb_fail(error, EINVAL, "a path joins two nodes, not '%s' and itself",
			       topology->nodes[path.from_node].name);

	const struct vb_path_key back = { .from_node = path.to_node,
					  .to_node = path.from_node,
					  .rail = path.rail };

	return set_condition(conditions_of(topology, path), key, value, error) &&
	       (!both_ways || set_condition(conditions_of(topology, back), key, value, error));
}

static bool set_nics(const struct reading *reading, const char *value, struct vb_error *error)
{
	uint32_t nics;

	if (!read_count(value, VB_MAX_DEVICES, &nics))
		return vb_fail(error, EINVAL,
			       "'%.80s' is not valid for nics: use a whole number from 1 to %d",
			       value, VB_MAX_DEVICES);
	if (reading->nics_are_chosen)
		return true;
	if (reading->topology->nics)
		return vb_fail(error, EINVAL, "nics is given twice");
	reading->topology->nics = nics;
	return true;
}

static bool apply_line(char *line, void *argument, struct vb_error *error)
{
	const struct reading *reading = argument;
	struct vb_topology *topology = reading->topology;
	char *equals = strchr(line, '=');
	uint32_t version;

	if (!equals)
		return vb_fail(error, EINVAL, "'%.80s' is not of the form key = value", line);
	*equals = '\0';

	const char *value = vb_trim(equals + 1);
	char *key = vb_trim(line), *dot = strrchr(key, '.');

	if (!strcasecmp(key, "version"))
		return read_count(value, FORMAT_VERSION, &version) ||
		       vb_fail(error, EINVAL,
			       "'%.80s' is not valid for version: this Verbena reads version %d",
			       value, FORMAT_VERSION);
	if (!strcasecmp(key, "nodes") && topology->node_count)
		return vb_fail(error, EINVAL, "--nodes or an earlier line has named the nodes");
	if (!strcasecmp(key, "nodes"))
		return vb_topology_set_nodes(topology, value, error);
	if (!strcasecmp(key, "nics"))
		return set_nics(reading, value, error);
	if (!dot)
		return vb_fail(error, EINVAL, "'%.80s' is not a key: " KEYS, key);
	*dot = '\0';

	const char *property = vb_trim(dot + 1);

	return strcasecmp(property, "profile") ? set_path(topology, key, property, value, error)
					       : set_profile(reading, key, value, error);
}

bool vb_topology_read(struct vb_topology *topology, const char *path, struct vb_error *error)
{
	char *copy = vb_text("%s", path);
	struct reading reading = { topology, realpath(dirname(copy), NULL), topology->nics };
	bool is_read = reading.directory ? vb_lines_read_file(path, apply_line, &reading, error)
					 : vb_fail(error, errno, "cannot read %s: %m", path);

	free(reading.directory);
	free(copy);
	return is_read &&
	       (topology->node_count ||
		vb_fail(error, EINVAL, "%s names no nodes: add a line such as nodes = 4", path));
}

char *vb_topology_names(const struct vb_topology *topology, char separator)
{
	/* This is as long as the list can be. */
	char *names =
		vb_text("%*s", (int)(topology->node_count * sizeof(topology->nodes->name)), "");
	char *end = names;

	for (uint32_t node = 1; node <= topology->node_count; node++) {
		if (node > 1)
			*end++ = separator;
		end = stpcpy(end, topology->nodes[node].name);
	}
	return names;
}
