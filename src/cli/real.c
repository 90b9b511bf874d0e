/* Checks that a run on real devices can work, before the program starts. */
#include "cli/real.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/behaviours.h"
#include "check/settings.h"
#include "cli/environment.h"
#include "cli/libraries.h"
#include "cli/report.h"
#include "fault/rule.h"
#include "provider/device/profile.h"

#define REAL_VARIABLE "VERBENA_REAL"
#define SYSTEM_LIBRARY "libibverbs.so.1"

static void apply_real(const struct vb_option *option, const char *value VB_UNUSED)
{
	vb_environment_set(option->variable, "1");
}

const struct vb_option vb_real_options[] = {
	{ "--real", NULL, "Use the host's real devices, through the system's rdma-core",
	  REAL_VARIABLE, apply_real },
	{ 0 },
};

static const char *setting(const char *variable)
{
	const char *value = getenv(variable);

	return value && *value ? value : NULL;
}

bool vb_real_wanted(void)
{
	const char *value = setting(REAL_VARIABLE);

	if (value && strcmp(value, "0") != 0 && strcmp(value, "1") != 0)
		vb_die(VB_EXIT_USAGE, REAL_VARIABLE " must be 0 or 1");
	return value && *value == '1';
}

static void refuse_software_settings(void)
{
	static const struct {
		const char *option, *variable, *reason;
	} refused[] = {
		{ "--fabric", "VERBENA_FABRIC", "a real device is on its own network" },
		{ "--memory", "VERBENA_MEMORY", "a real device reaches memory by itself" },
		{ "--devices", "VERBENA_DEVICES",
		  "the program sees the devices that the host has" },
		{ "--netdev", "VERBENA_NETDEV", "a real device has its own interface" },
		{ "--link", "VERBENA_LINK", "a real device chooses its own link" },
		{ "--capture", "VERBENA_CAPTURE", "a real device does not show us its packets" },
	};

	for (size_t i = 0; i < VB_COUNT(refused); i++) {
		if (setting(refused[i].variable))
			vb_die(VB_EXIT_USAGE, "%s (%s) cannot work with --real: %s",
			       refused[i].option, refused[i].variable, refused[i].reason);
	}
}

static void refuse_inner_fault(const struct vb_rule *rule)
{
	if (rule->kind != VB_FAULT_FAIL && rule->kind != VB_FAULT_COMPLETE)
		vb_die(VB_EXIT_USAGE,
		       "the fault %s cannot work with --real: it happens inside the device. "
		       "Only fail: and complete: work above one",
		       rule->text);
	if (*rule->node || *rule->peer)
		vb_die(VB_EXIT_USAGE, "the fault %s cannot work with --real: it has no nodes",
		       rule->text);
}

/* "all" means all that can be had. A behaviour that is asked for by name must happen. */
static void refuse_inner_behaviours(const char *list)
{
	const uint32_t possible = vb_behaviour_bit(VB_JUNK_FIELDS) |
				  vb_behaviour_bit(VB_SHORT_POLL) | vb_behaviour_bit(VB_ARM_RACE) |
				  vb_behaviour_bit(VB_EMPTY_EVENT) |
				  vb_behaviour_bit(VB_LATE_FETCH);
	char *items = vb_text("%s", list);

	for (char *rest = items; rest;) {
		const char *item = strsep(&rest, ",");

		for (enum vb_behaviour each = 0; each < VB_BEHAVIOURS; each++) {
			if (!strcmp(item, vb_behaviours[each].name) &&
			    !(possible & vb_behaviour_bit(each)))
				vb_die(VB_EXIT_USAGE,
				       "--hostile=%s cannot work with --real: it happens inside "
				       "the device",
				       item);
		}
	}
	free(items);
}

static void refuse_other_hardware(const struct vb_settings *settings)
{
	const struct vb_limits *usual = &vb_default_limits;
	struct vb_profile profile;
	struct vb_error error;

	if (!vb_profile_load(settings, &profile, &error))
		vb_die(VB_EXIT_USAGE, "%s", error.text);

	const struct vb_limits *given = &profile.limits;
	bool differs = given->features != usual->features || given->mtu != usual->mtu ||
		       given->is_infiniband != usual->is_infiniband ||
		       given->first_qpn != usual->first_qpn ||
		       given->comp_vectors != usual->comp_vectors ||
		       given->device_memory != usual->device_memory || given->tags != usual->tags ||
		       strcmp(profile.model.name, vb_default_model.name) != 0 ||
		       profile.model.vendor_id != vb_default_model.vendor_id ||
		       profile.model.part_id != vb_default_model.part_id ||
		       profile.model.ports != vb_default_model.ports ||
		       profile.model.gid_layout != vb_default_model.gid_layout;

	for (enum vb_kind kind = VB_KIND_AH + 1; kind < VB_KINDS; kind++)
		differs |= given->objects[kind] != usual->objects[kind];
	if (differs)
		vb_die(VB_EXIT_USAGE,
		       "this profile cannot work with --real: a real device keeps its features and "
		       "its identity. A profile may lower only the numbers of PDs, MRs, CQs, QPs, "
		       "SRQs and AHs, their sizes, and the READs in flight");
}

/* Otherwise a run would pass on the software device, and seem to have passed on a card. */
static void refuse_software_device(void)
{
	const char *preloaded = setting("LD_PRELOAD");

	if (preloaded && strstr(preloaded, "libverbena-shim.so"))
		vb_die(VB_EXIT_SETUP,
		       "--real cannot work inside 'verbena run' or after 'verbena env', where "
		       "Verbena's libraries hide the system's");
}

void *vb_real_function(const char *name)
{
	void *library = dlopen(SYSTEM_LIBRARY, RTLD_NOW);
	void *function = library ? dlsym(library, name) : NULL;

	if (!function)
		vb_die(VB_EXIT_SETUP, "--real needs the system's rdma-core: %s", dlerror());
	return function;
}

struct ibv_device **vb_real_devices(void)
{
	refuse_software_device();

	__typeof__(ibv_get_device_list) *get_list = vb_real_function("ibv_get_device_list");
	Dl_info place = { .dli_fname = SYSTEM_LIBRARY };

	dladdr((void *)get_list, &place);

	struct ibv_device **list = get_list(NULL);

	if (!list || !*list)
		vb_die(VB_EXIT_SETUP,
		       "--real found no RDMA device: ibv_get_device_list of %s gave %s%s. It looks "
		       "in RDMA netlink and /sys/class/infiniband_verbs, and needs each device's "
		       "/dev/infiniband/uverbs node and its provider (ibverbs-providers)",
		       place.dli_fname, list ? "none" : "the error ", list ? "" : strerror(errno));
	return list;
}

void vb_require_real(const struct vb_settings *settings)
{
	struct vb_error error;

	refuse_software_settings();
	if (setting(VB_FAULTS_VARIABLE))
		vb_rules_parse(setting(VB_FAULTS_VARIABLE), refuse_inner_fault, &error);
	if (setting(VB_HOSTILE_VARIABLE))
		refuse_inner_behaviours(setting(VB_HOSTILE_VARIABLE));
	refuse_other_hardware(settings);
	((__typeof__(ibv_free_device_list) *)vb_real_function("ibv_free_device_list"))(
		vb_real_devices());
}

/* The loader only warns of a missing preload, and would run the program with no layer. */
static char *preload_entry(const char *directory, const char *file)
{
	char *path = vb_text("%s/%s", directory, file);

	if (strchr(directory, ' '))
		vb_die(VB_EXIT_SETUP, "--real cannot preload %s, which contains a space", path);
	if (access(path, R_OK))
		vb_die(VB_EXIT_SETUP, "cannot load %s: %s", path, strerror(errno));
	return path;
}

char *vb_real_preload_list(const char *directory)
{
	char *layers = preload_entry(directory, "libverbena-real.so");

	if (!vb_check_wanted())
		return layers;

	char *watch = preload_entry(directory, "libverbena-real-watch.so");
	char *list = vb_text("%s:%s", watch, layers);

	free(watch);
	free(layers);
	return list;
}
