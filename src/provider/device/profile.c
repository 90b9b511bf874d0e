/* The built-in profiles, and reading a profile's keys. */
#include "provider/device/profile.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/lines.h"
#include "provider/device/gid_table.h"

enum {
	FORMAT_VERSION = 1,
	MAX_BASES = 8,
	LARGEST_ID = 0xffffff
};

static const struct built_in {
	const char *name, *text;
} built_ins[] = {
	{ "default", "" },
	{ "infiniband", "link_layer = infiniband" },
	/* A ConnectX-5, as far as the default's limits reach. */
	{ "connectx",
	  "name = mlx5_\n vendor_id = 0x02c9\n vendor_part_id = 4119\n gid_layout = connectx\n"
	  "strict = on\n first_qp_num = 256\n max_dm_size = 128K" },
	{ "soft-roce",
	  "name = rxe\n vendor_id = 0xffffff\n gid_layout = soft-roce\n strict = on\n"
	  "first_qp_num = 17\n xrc = off\n device_memory = off\n"
	  "on_demand_paging = off\n tag_matching = off\n raw_packet = off\n timestamps = off\n"
	  "import = off\n domains = off\n null_mr = off\n rereg_mr = off" },
	{ "minimal",
	  "max_qp = 64\n max_cq = 64\n max_mr = 256\n max_pd = 16\n max_ah = 64\n"
	  "max_qp_wr = 1024\n max_cqe = 4095\n max_sge = 2\n max_inline_data = 64\n"
	  "max_qp_rd_atom = 1\n num_comp_vectors = 1\n max_mr_size = 1G\n mtu = 1024\n"
	  "atomics = off\n srq = off\n uc = off\n xrc = off\n multicast = off\n"
	  "memory_windows = off\n device_memory = off\n on_demand_paging = off\n"
	  "tag_matching = off\n raw_packet = off\n wr_api = off\n timestamps = off\n"
	  "import = off\n domains = off\n null_mr = off\n rereg_mr = off\n resize_cq = off" },
};

struct key;
typedef bool setter(struct vb_profile *profile, const struct key *key, const char *value,
		    struct vb_error *error);

struct key {
	const char *name;
	setter *set;  /* NULL for `base`, which reads another profile */
	size_t place; /* a member's offset, or a feature */
	uint32_t least;
};

/* With an optional K, M or G for powers of 1024. */
static bool read_number(const char *value, uint64_t least, uint64_t most, uint64_t *number)
{
	static const char units[] = "kKmMgG";
	char *end;

	if (*value < '0' || *value > '9')
		return false;
	errno = 0;
	*number = strtoull(value, &end, 10);
	end += strspn(end, " \t");

	const char *unit = *end ? strchr(units, *end) : NULL;
	unsigned shift = unit ? 10 * ((unsigned)(unit - units) / 2 + 1) : 0;

	if (errno || end[unit != NULL] || *number > most >> shift)
		return false;
	*number <<= shift;
	return *number >= least;
}

static bool refuse_number(const struct key *key, const char *value, uint64_t most,
			  struct vb_error *error)
{
	return vb_fail(error, EINVAL,
		       "'%.80s' is not valid for %s: use a whole number from %u to %ju", value,
		       key->name, key->least, (uintmax_t)most);
}

/* A profile can only lower a limit: the default is what the device can do. */
static bool set_limit(struct vb_profile *profile, const struct key *key, const char *value,
		      struct vb_error *error)
{
	uint32_t most = *(const uint32_t *)((const char *)&vb_default_limits + key->place);
	uint64_t number;

	if (!read_number(value, key->least, most, &number))
		return refuse_number(key, value, most, error);
	*(uint32_t *)((char *)&profile->limits + key->place) = (uint32_t)number;
	return true;
}

static bool set_region_size(struct vb_profile *profile, const struct key *key, const char *value,
			    struct vb_error *error)
{
	return read_number(value, key->least, UINT64_MAX, &profile->limits.region_bytes) ||
	       refuse_number(key, value, UINT64_MAX, error);
}

/* It leaves room for as many QPs as a context can have. */
static bool set_first_qpn(struct vb_profile *profile, const struct key *key, const char *value,
			  struct vb_error *error)
{
	uint64_t number, most = VB_COUNTED_QPNS / 2;

	if (!read_number(value, key->least, most, &number))
		return refuse_number(key, value, most, error);
	profile->limits.first_qpn = (uint32_t)number;
	return true;
}

static bool set_ports(struct vb_profile *profile, const struct key *key, const char *value,
		      struct vb_error *error)
{
	uint64_t number;

	if (!read_number(value, key->least, VB_DEVICE_PORTS, &number))
		return refuse_number(key, value, VB_DEVICE_PORTS, error);
	profile->model.ports = (uint32_t)number;
	return true;
}

static bool set_mtu(struct vb_profile *profile, const struct key *key VB_UNUSED, const char *value,
		    struct vb_error *error)
{
	uint64_t bytes;

	for (enum ibv_mtu mtu = IBV_MTU_256; mtu <= IBV_MTU_4096; mtu++) {
		if (read_number(value, vb_mtu_bytes(mtu), vb_mtu_bytes(mtu), &bytes)) {
			profile->limits.mtu = mtu;
			return true;
		}
	}
	return vb_fail(error, EINVAL,
		       "'%.80s' is not valid for mtu: use 256, 512, 1024, 2048 or 4096", value);
}

static bool set_link_layer(struct vb_profile *profile, const struct key *key VB_UNUSED,
			   const char *value, struct vb_error *error)
{
	profile->limits.is_infiniband = !strcasecmp(value, "infiniband");
	return profile->limits.is_infiniband || !strcasecmp(value, "ethernet") ||
	       vb_fail(error, EINVAL,
		       "'%.80s' is not valid for link_layer: use ethernet or infiniband", value);
}

static bool set_feature(struct vb_profile *profile, const struct key *key, const char *value,
			struct vb_error *error)
{
	static const char *const words[] = { "off", "on", "no", "yes", "false", "true", "0", "1" };

	for (uint32_t i = 0; i < VB_COUNT(words); i++) {
		if (!strcasecmp(value, words[i])) {
			profile->limits.features =
				(profile->limits.features & ~(1U << key->place)) |
				i % 2 << key->place;
			return true;
		}
	}
	return vb_fail(error, EINVAL, "'%.80s' is not valid for %s: use on or off", value,
		       key->name);
}

static bool set_name(struct vb_profile *profile, const struct key *key VB_UNUSED, const char *value,
		     struct vb_error *error)
{
	static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
				      "0123456789_";
	size_t length = strlen(value), most = sizeof(profile->model.name) - 1;

	if (!length || length > most || strspn(value, allowed) != length)
		return vb_fail(error, EINVAL,
			       "'%.80s' is not valid for name: use 1 to %zu letters, digits or '_'",
			       value, most);
	memcpy(profile->model.name, value, length + 1);
	return true;
}

/* In decimal or in hexadecimal, since ibv_devinfo prints one id each way. */
static bool set_id(struct vb_profile *profile, const struct key *key, const char *value,
		   struct vb_error *error)
{
	char *end;
	uint64_t id = strtoull(value, &end, strncasecmp(value, "0x", 2) ? 10 : 16);

	if (*value < '0' || *value > '9' || *end || id > LARGEST_ID)
		return refuse_number(key, value, LARGEST_ID, error);
	*(uint32_t *)((char *)&profile->model + key->place) = (uint32_t)id;
	return true;
}

static bool set_gid_layout(struct vb_profile *profile, const struct key *key VB_UNUSED,
			   const char *value, struct vb_error *error)
{
	for (enum vb_gid_layout layout = 0; layout < VB_GID_LAYOUTS; layout++) {
		if (!strcasecmp(value, vb_gid_layout_name(layout))) {
			profile->model.gid_layout = layout;
			return true;
		}
	}
	return vb_fail(error, EINVAL,
		       "'%.80s' is not valid for gid_layout: use default, soft-roce or connectx",
		       value);
}

static bool check_version(struct vb_profile *profile VB_UNUSED, const struct key *key VB_UNUSED,
			  const char *value, struct vb_error *error)
{
	uint64_t version;

	return read_number(value, FORMAT_VERSION, FORMAT_VERSION, &version) ||
	       vb_fail(error, EINVAL,
		       "'%.80s' is not valid for version: this Verbena reads version %d", value,
		       FORMAT_VERSION);
}

#define LIMIT(name, member, least)                                         \
	{                                                                  \
		name, set_limit, offsetof(struct vb_limits, member), least \
	}
#define FEATURE(name, feature)                \
	{                                     \
		name, set_feature, feature, 0 \
	}

static const struct key keys[] = {
	{ "version", check_version, 0, 0 },
	{ "base", NULL, 0, 0 },
	{ "name", set_name, 0, 0 },
	{ "vendor_id", set_id, offsetof(struct vb_model, vendor_id), 0 },
	{ "vendor_part_id", set_id, offsetof(struct vb_model, part_id), 0 },
	{ "gid_layout", set_gid_layout, 0, 0 },
	{ "ports", set_ports, 0, 1 },
	{ "link_layer", set_link_layer, 0, 0 },
	{ "mtu", set_mtu, 0, 0 },
	{ "first_qp_num", set_first_qpn, 0, VB_FIRST_SLOT },
	{ "max_mr_size", set_region_size, 0, 1 },
	LIMIT("max_qp", objects[VB_KIND_QP], 1),
	LIMIT("max_cq", objects[VB_KIND_CQ], 1),
	LIMIT("max_mr", objects[VB_KIND_MR], 1),
	LIMIT("max_pd", objects[VB_KIND_PD], 1),
	LIMIT("max_ah", objects[VB_KIND_AH], 1),
	LIMIT("max_srq", objects[VB_KIND_SRQ], 1),
	LIMIT("max_mw", objects[VB_KIND_MW], 1),
	LIMIT("max_mcast_grp", objects[VB_KIND_MEMBERSHIP], 1),
	LIMIT("max_qp_wr", queue_depth, 1),
	LIMIT("max_cqe", cq_entries, 1),
	LIMIT("max_sge", sges, 1),
	LIMIT("max_srq_wr", srq_depth, 1),
	LIMIT("max_srq_sge", srq_sges, 1),
	LIMIT("max_inline_data", inline_bytes, 0),
	LIMIT("max_qp_rd_atom", reads_in_flight, 1),
	LIMIT("num_comp_vectors", comp_vectors, 1),
	LIMIT("max_dm_size", device_memory, 1),
	LIMIT("max_num_tags", tags, 1),
	FEATURE("atomics", VB_FEATURE_ATOMICS),
	FEATURE("srq", VB_FEATURE_SRQ),
	FEATURE("uc", VB_FEATURE_UC),
	FEATURE("xrc", VB_FEATURE_XRC),
	FEATURE("multicast", VB_FEATURE_MULTICAST),
	FEATURE("memory_windows", VB_FEATURE_WINDOWS),
	FEATURE("device_memory", VB_FEATURE_DEVICE_MEMORY),
	FEATURE("on_demand_paging", VB_FEATURE_ON_DEMAND),
	FEATURE("tag_matching", VB_FEATURE_TAGS),
	FEATURE("raw_packet", VB_FEATURE_RAW_PACKET),
	FEATURE("wr_api", VB_FEATURE_BUILDERS),
	FEATURE("timestamps", VB_FEATURE_TIMESTAMPS),
	FEATURE("import", VB_FEATURE_IMPORT),
	FEATURE("domains", VB_FEATURE_DOMAINS),
	FEATURE("null_mr", VB_FEATURE_NULL_MR),
	FEATURE("rereg_mr", VB_FEATURE_REREG),
	FEATURE("resize_cq", VB_FEATURE_RESIZE_CQ),
	FEATURE("strict", VB_FEATURE_STRICT),
	FEATURE("cap_ipc_lock", VB_FEATURE_IPC_LOCK),
	FEATURE("memlock", VB_FEATURE_MEMLOCK),
};

const char *vb_profile_feature_name(enum vb_feature feature)
{
	const struct key *key = keys;

	while (key->set != set_feature || key->place != feature)
		key++;
	return key->name;
}

static uint32_t member_at(const void *structure, size_t offset)
{
	return *(const uint32_t *)((const char *)structure + offset);
}

static void give_number(struct vb_profile_entry *entry, const struct key *key, uint64_t number,
			uint64_t most)
{
	entry->lowered_from = number > most ? (uint32_t)number : 0;
	if (number >= key->least)
		snprintf(entry->value, sizeof(entry->value), "%ju",
			 (uintmax_t)VB_MIN(number, most));
}

static const char *word_of(const struct vb_profile *profile, const struct key *key)
{
	if (key->set == set_feature)
		return profile->limits.features >> key->place & 1 ? "on" : "off";
	if (key->set == set_link_layer)
		return profile->limits.is_infiniband ? "infiniband" : "ethernet";
	if (key->set == set_gid_layout)
		return vb_gid_layout_name(profile->model.gid_layout);
	return key->set == set_name ? profile->model.name : "";
}

bool vb_profile_entry_at(const struct vb_profile *profile, size_t index,
			 struct vb_profile_entry *entry)
{
	if (index >= VB_COUNT(keys))
		return false;

	const struct vb_limits *limits = &profile->limits;
	const struct key *key = &keys[index];

	*entry = (struct vb_profile_entry){ .key = key->name };
	if (key->set == set_limit)
		give_number(entry, key, member_at(limits, key->place),
			    member_at(&vb_default_limits, key->place));
	else if (key->set == set_id && key->place == offsetof(struct vb_model, vendor_id))
		snprintf(entry->value, sizeof(entry->value), "0x%04x",
			 profile->model.vendor_id & LARGEST_ID);
	else if (key->set == set_id)
		give_number(entry, key, member_at(&profile->model, key->place), LARGEST_ID);
	else if (key->set == set_ports)
		give_number(entry, key, profile->model.ports, VB_DEVICE_PORTS);
	else if (key->set == set_mtu)
		give_number(entry, key, vb_mtu_bytes(limits->mtu), UINT64_MAX);
	else if (key->set == set_first_qpn)
		give_number(entry, key, limits->first_qpn, UINT64_MAX);
	else if (key->set == set_region_size)
		give_number(entry, key, limits->region_bytes, UINT64_MAX);
	else if (key->set == check_version)
		give_number(entry, key, FORMAT_VERSION, UINT64_MAX);
	else
		snprintf(entry->value, sizeof(entry->value), "%s", word_of(profile, key));
	return true;
}

static bool refuse_key(const char *name, struct vb_error *error)
{
	char names[sizeof(error->text)];
	size_t length = 0;

	for (size_t i = 0; i < VB_COUNT(keys) && length < sizeof(names); i++)
		length += (size_t)snprintf(names + length, sizeof(names) - length, "%s%s",
					   i ? ", " : "", keys[i].name);
	return vb_fail(error, EINVAL, "'%.80s' is not a key: use %s", name, names);
}

static const struct built_in *find_built_in(const char *name)
{
	for (size_t i = 0; i < VB_COUNT(built_ins); i++) {
		if (!strcasecmp(*name ? name : "default", built_ins[i].name))
			return &built_ins[i];
	}
	return NULL;
}

bool vb_profile_is_built_in(const char *name)
{
	return find_built_in(name);
}

/* One profile that is being read, for the one that starts from it if there is one. */
struct reading {
	struct vb_profile *profile;
	const char *path; /* NULL for a built-in one */
	const struct reading *derived;
	struct stat file;
	bool has_keys;
};

static bool read_profile(const char *name, struct reading *reading, struct vb_error *error);

static bool read_base(const struct reading *derived, const char *name, struct vb_error *error)
{
	struct reading base = { .profile = derived->profile, .derived = derived };
	const char *slash = derived->path ? strrchr(derived->path, '/') : NULL;
	char *path;

	if (!*name)
		return vb_fail(error, EINVAL, "base needs a profile's name or a file");
	if (derived->has_keys)
		return vb_fail(error, EINVAL, "base must come once, before every key but version");
	if (!slash || *name == '/' || find_built_in(name))
		return read_profile(name, &base, error);
	if (asprintf(&path, "%.*s/%s", (int)(slash - derived->path), derived->path, name) < 0)
		return vb_fail(error, ENOMEM, "there is no memory to read the base");

	bool is_read = read_profile(path, &base, error);

	free(path);
	return is_read;
}

static bool apply_line(char *line, void *argument, struct vb_error *error)
{
	struct reading *reading = argument;
	const struct key *key = keys;
	char *equals = strchr(line, '=');

	if (!equals)
		return vb_fail(error, EINVAL, "'%.80s' is not of the form key = value", line);
	*equals = '\0';
	line = vb_trim(line);
	while (strcasecmp(line, key->name) != 0) {
		if (++key == keys + VB_COUNT(keys))
			return refuse_key(line, error);
	}

	const char *value = vb_trim(equals + 1);
	bool is_set = key->set ? key->set(reading->profile, key, value, error)
			       : read_base(reading, value, error);

	reading->has_keys |= key->set != check_version;
	return is_set;
}

static bool check_ancestry(const struct reading *reading, struct vb_error *error)
{
	unsigned depth = 0;

	for (const struct reading *other = reading->derived; other; other = other->derived) {
		if (other->file.st_dev == reading->file.st_dev &&
		    other->file.st_ino == reading->file.st_ino)
			return vb_fail(error, ELOOP, "the bases form a loop");
		if (++depth > MAX_BASES)
			return vb_fail(error, ELOOP, "there are more than %d bases", MAX_BASES);
	}
	return true;
}

static bool read_profile(const char *name, struct reading *reading, struct vb_error *error)
{
	const struct built_in *built_in = find_built_in(name);

	if (built_in)
		return vb_lines_read_text(built_in->name, built_in->text, apply_line, reading,
					  error);
	if (stat(name, &reading->file) && errno == ENOENT)
		return vb_fail(error, ENOENT,
			       "there is no profile %s: use default, minimal, infiniband, "
			       "connectx, soft-roce or a file",
			       name);
	reading->path = name;
	return check_ancestry(reading, error) &&
	       vb_lines_read_file(name, apply_line, reading, error);
}

bool vb_profile_load(const struct vb_settings *settings, struct vb_profile *profile,
		     struct vb_error *error)
{
	struct vb_limits *limits = &profile->limits;

	*limits = vb_default_limits;
	profile->model = vb_default_model;
	if (!read_profile(settings->profile, &(struct reading){ .profile = profile }, error))
		return false;
	limits->srq_depth = VB_MIN(limits->srq_depth, limits->queue_depth);
	limits->srq_sges = VB_MIN(limits->srq_sges, limits->sges);
	if (!(limits->features & 1U << VB_FEATURE_SRQ))
		limits->features &= ~(1U << VB_FEATURE_XRC | 1U << VB_FEATURE_TAGS);
	if (!limits->is_infiniband)
		return true;
	limits->features &= ~(1U << VB_FEATURE_RAW_PACKET);
	profile->model.gid_layout = VB_GIDS_PLAIN;
	return (!settings->netdev[0] && !vb_settings_force_wire(settings)) ||
	       vb_fail(error, EINVAL,
		       "an InfiniBand profile is for one host, and has no packets: leave out "
		       "--netdev, --link wire and --capture");
}
