/* Parses a rule, and refuses keys that make no sense for its kind. */
#include "fault/rule.h"

#include <arpa/inet.h>
#include <string.h>
#include <strings.h>

#include "base/address.h"
#include "base/clock.h"
#include "base/faults.h"
#include "fabric/settings.h"
#include "fault/values.h"

enum key {
	VERB,
	ERRNO,
	STATUS,
	US,
	JITTER,
	GBPS,
	NTH,
	EVERY,
	RATE,
	AFTER,
	DEVICE,
	QP,
	OPCODE,
	NODE,
	PEER,
	RAIL,
	PID,
	PROGRAM,
	WAY,
	KEYS
};

#define KEY(key) (1U << (key))
#define CM_OPCODE (UINT32_C(1) << VB_FAULT_OPCODE_CM)
#define USUAL_LATENESS VB_MILLISECOND

enum {
	CHOOSING_KEYS = KEY(NTH) | KEY(EVERY) | KEY(RATE),
	END_KEYS = KEY(NODE) | KEY(PEER) | KEY(PID) | KEY(PROGRAM),
	PLACE_KEYS = END_KEYS | KEY(DEVICE) | KEY(RAIL),
	COMMON_KEYS = CHOOSING_KEYS | PLACE_KEYS | KEY(AFTER) | KEY(QP) | KEY(OPCODE),
	PATH_KEYS = PLACE_KEYS | KEY(AFTER) | KEY(WAY),
	LARGEST_ERRNO = 4095,
	LARGEST_QPN = 0xffffff,
};

static const char *const key_names[KEYS] = { "verb",   "errno", "status",  "us",   "jitter",
					     "gbps",   "nth",	"every",   "rate", "after",
					     "device", "qp",	"opcode",  "node", "peer",
					     "rail",   "pid",	"program", "way" };

static const struct vb_name way_names[] = {
	{ "both", VB_BOTH_WAYS },
	{ "out", VB_WAY_OUT },
	{ "in", VB_WAY_IN },
	{ 0 },
};

static const struct vb_name kind_names[] = {
	{ "fail", VB_FAULT_FAIL },
	{ "complete", VB_FAULT_COMPLETE },
	{ "drop", VB_FAULT_DROP },
	{ "delay", VB_FAULT_DELAY },
	{ "reorder", VB_FAULT_REORDER },
	{ "corrupt", VB_FAULT_CORRUPT },
	{ "port-down", VB_FAULT_PORT_DOWN },
	{ "port-up", VB_FAULT_PORT_UP },
	{ "gid-change", VB_FAULT_GID_CHANGE },
	{ "cq-overrun", VB_FAULT_CQ_OVERRUN },
	{ "device-fatal", VB_FAULT_DEVICE_FATAL },
	{ "clear", VB_FAULT_CLEAR },
	{ "partition", VB_FAULT_PARTITION },
	{ "heal", VB_FAULT_HEAL },
	{ "power-off", VB_FAULT_POWER_OFF },
	{ "latency", VB_FAULT_LATENCY },
	{ "bandwidth", VB_FAULT_BANDWIDTH },
	{ 0 },
};

static const struct own_keys {
	unsigned required, optional;
	const char *example;
} own_keys[VB_FAULT_KINDS] = {
	[VB_FAULT_FAIL] = { KEY(VERB), KEY(ERRNO), "verb=ibv_reg_mr" },
	[VB_FAULT_COMPLETE] = { KEY(STATUS), 0, "status=RETRY_EXC_ERR" },
	[VB_FAULT_DELAY] = { KEY(US), 0, "us=500" },
	[VB_FAULT_POWER_OFF] = { KEY(NODE), 0, "node=node2" },
	[VB_FAULT_REORDER] = { 0, KEY(US), NULL },
	[VB_FAULT_LATENCY] = { KEY(US), KEY(JITTER), "us=100" },
	[VB_FAULT_BANDWIDTH] = { KEY(GBPS), 0, "gbps=10" },
};

static unsigned keys_of(enum vb_fault_kind kind)
{
	unsigned own = own_keys[kind].required | own_keys[kind].optional;

	if (kind == VB_FAULT_CLEAR || kind == VB_FAULT_POWER_OFF)
		return own | KEY(AFTER);
	if (kind == VB_FAULT_FAIL)
		return own | (COMMON_KEYS & ~KEY(PEER));
	return own | (kind >= VB_FAULT_PARTITION ? PATH_KEYS : COMMON_KEYS);
}

static bool read_word(char *word, size_t size, const char *text, struct vb_error *error)
{
	if (strlen(text) >= size)
		return vb_fail(error, EINVAL, "'%.40s' is too long: use at most %zu characters",
			       text, size - 1);
	memcpy(word, text, strlen(text) + 1);
	return true;
}

static bool read_peer(struct vb_rule *rule, const char *text, struct vb_error *error)
{
	struct in_addr ipv4;

	if (inet_pton(AF_INET, text, &ipv4) == 1)
		vb_gid_from_ipv4(rule->peer_gid, ipv4.s_addr);
	else if (inet_pton(AF_INET6, text, rule->peer_gid) != 1)
		return read_word(rule->peer, sizeof(rule->peer), text, error);
	return !vb_gid_is_wildcard(rule->peer_gid) ||
	       vb_fail(error, EINVAL, "'%s' is nobody's address: for any peer, leave the key out",
		       text);
}

/* The fabric keeps only the start of a program's name, so only that is compared. */
static bool read_program(struct vb_process_choice *process, const char *text,
			 struct vb_error *error)
{
	if (strchr(text, '/'))
		return vb_fail(error, EINVAL, "'%.40s' is a path: use the name alone", text);
	memcpy(process->program, text, strnlen(text, sizeof(process->program) - 1));
	return true;
}

static bool read_device(int *device, const char *text, struct vb_error *error)
{
	static const char *const prefixes[] = { "verbena", "mlx5_", "rxe" };
	size_t skipped = 0;
	uint64_t index;

	for (size_t i = 0; i < VB_COUNT(prefixes); i++) {
		if (!strncasecmp(text, prefixes[i], strlen(prefixes[i])))
			skipped = strlen(prefixes[i]);
	}
	if (!vb_read_number(&index, text + skipped, 0, VB_MAX_DEVICES - 1, error))
		return vb_fail(error, EINVAL, "'%.40s' is not a device: use verbena0 to verbena%d",
			       text, VB_MAX_DEVICES - 1);
	*device = (int)index;
	return true;
}

static bool read_value(struct vb_rule *rule, enum key key, const char *text, struct vb_error *error)
{
	uint64_t number = 0;
	uint32_t named = 0;
	bool valid;

	switch (key) {
	case VERB:
		return !strcasecmp(text, "any") || vb_read_call(&rule->call, text, error);
	case ERRNO:
		valid = *text >= '0' && *text <= '9'
				? vb_read_number(&number, text, 1, LARGEST_ERRNO, error)
				: vb_read_name(&named, text, vb_errno_names, "", "an errno", error);
		rule->error = (int)(number | named);
		return valid;
	case STATUS:
		valid = vb_read_name(&named, text, vb_status_names, "IBV_WC_", "an error status",
				     error);
		rule->status = named;
		return valid;
	case US:
	case JITTER:
		valid = vb_read_number(&number, text, 0, UINT32_MAX, error);
		*(key == US ? &rule->delay : &rule->jitter) = number * VB_MICROSECOND;
		return valid;
	case GBPS:
		return vb_read_gbps(&rule->bits_per_second, text, error);
	case NTH:
		return vb_read_number(&rule->nth, text, 1, UINT64_MAX, error);
	case EVERY:
		return vb_read_number(&rule->every, text, 1, UINT64_MAX, error);
	case RATE:
		return vb_read_rate(&rule->rate, text, error);
	case AFTER:
		return vb_read_time(&rule->after, text, error);
	case DEVICE:
		return read_device(&rule->device, text, error);
	case QP:
		valid = vb_read_number(&number, text, 2, LARGEST_QPN, error);
		rule->qpn = (uint32_t)number;
		return valid;
	case NODE:
		return read_word(rule->node, sizeof(rule->node), text, error);
	case PEER:
		return read_peer(rule, text, error);
	case RAIL:
		valid = vb_read_number(&number, text, 1, VB_MAX_DEVICES, error);
		rule->device = (int)number - 1;
		return valid;
	case PID:
		valid = vb_read_number(&number, text, 1, INT32_MAX, error);
		rule->process.pid = (int32_t)number;
		return valid;
	case PROGRAM:
		return read_program(&rule->process, text, error);
	case WAY:
		valid = vb_read_name(&named, text, way_names, "", "a way", error);
		rule->ways = named;
		return valid;
	default:
		return vb_read_name(&rule->opcodes, text, vb_opcode_names, "IBV_WR_", "an opcode",
				    error);
	}
}

static bool find_key(uint32_t *key, const char *text, enum vb_fault_kind kind,
		     struct vb_error *error)
{
	struct vb_name allowed[KEYS + 1] = { 0 };
	unsigned count = 0;

	for (uint32_t each = 0; each < KEYS; each++) {
		if (keys_of(kind) & KEY(each))
			allowed[count++] = (struct vb_name){ key_names[each], each };
	}
	return vb_read_name(key, text, allowed, "", "a key of this kind of fault", error);
}

static bool read_pair(struct vb_rule *rule, char *pair, unsigned *given, struct vb_error *error)
{
	struct vb_error cause;
	uint32_t key;

	if (!find_key(&key, strsep(&pair, "="), rule->kind, error))
		return false;
	if (!pair || !*pair)
		return vb_fail(error, EINVAL, "%s has no value: write key=value", key_names[key]);
	if (*given & KEY(key))
		return vb_fail(error, EINVAL, "%s is given twice: use a rule for each",
			       key_names[key]);
	*given |= KEY(key);
	return read_value(rule, key, pair, &cause) ||
	       vb_fail(error, EINVAL, "%s: %s", key_names[key], cause.text);
}

static bool takes_qp(int call)
{
	static const int calls[] = { VB_ANY,
				     VB_CALL_ibv_modify_qp,
				     VB_CALL_ibv_query_qp,
				     VB_CALL_ibv_destroy_qp,
				     VB_CALL_ibv_post_send,
				     VB_CALL_ibv_post_recv,
				     VB_CALL_ibv_wr_complete,
				     VB_CALL_ibv_bind_mw,
				     VB_CALL_ibv_attach_mcast,
				     VB_CALL_ibv_detach_mcast,
				     VB_CALL_ibv_create_flow };

	for (size_t i = 0; i < VB_COUNT(calls); i++) {
		if (calls[i] == call)
			return true;
	}
	return false;
}

/* A rule that could never strike would pass for a program that survived it. */
static bool check_whole(const struct vb_rule *rule, unsigned given, struct vb_error *error)
{
	const struct own_keys *own = &own_keys[rule->kind];

	if (own->required & ~given)
		return vb_fail(error, EINVAL, "%s needs a key such as %s",
			       kind_names[rule->kind].name, own->example);
	if (__builtin_popcount(given & CHOOSING_KEYS) > 1)
		return vb_fail(error, EINVAL, "use only one of nth, every and rate");
	if (rule->kind == VB_FAULT_FAIL && rule->opcodes && rule->call != VB_CALL_ibv_post_send)
		return vb_fail(error, EINVAL, "fail takes an opcode only with verb=ibv_post_send");
	if ((given & KEY(DEVICE)) && (given & KEY(RAIL)))
		return vb_fail(error, EINVAL, "use only one of device and rail");
	if (rule->opcodes == CM_OPCODE && (!rule->strikes_cm || rule->qpn))
		return vb_fail(error, EINVAL,
			       "opcode=CM is for drop, delay, reorder and corrupt, without qp");
	if (rule->kind == VB_FAULT_REORDER && !rule->delay)
		return vb_fail(error, EINVAL, "nothing passes in no time: use us=1 or more");
	if (rule->ways && !(given & END_KEYS))
		return vb_fail(error, EINVAL, "way needs an end to start from, such as node=node2");
	if (*rule->node && !strcasecmp(rule->node, rule->peer))
		return vb_fail(error, EINVAL, "a path joins two nodes, not '%s' and itself",
			       rule->node);
	if (rule->qpn && !takes_qp(rule->call))
		return vb_fail(error, EINVAL, "%s is not given a QP: leave out qp",
			       vb_calls[rule->call].name);
	return true;
}

/*
 * A rule that counts packets or payloads would otherwise be used up before the first request. One
 * that names a place stands for a bad link, which spares nothing.
 */
static bool strikes_cm(const struct vb_rule *rule, unsigned given)
{
	if (rule->kind < VB_FAULT_DROP || rule->kind > VB_FAULT_CORRUPT)
		return false;
	if (rule->opcodes || rule->kind == VB_FAULT_CORRUPT)
		return rule->opcodes == CM_OPCODE;
	return given & (KEY(NODE) | KEY(PEER) | KEY(RAIL));
}

static bool parse(struct vb_rule *rule, const char *text, size_t size, struct vb_error *error)
{
	char copy[VB_RULE_SIZE];
	char *rest = copy;
	unsigned given = 0;
	uint32_t kind;

	*rule = (struct vb_rule){ .call = VB_ANY, .device = VB_ANY };
	for (size_t at = 0, length = 0; at < size; at++) {
		if (strchr(" \t\v\f\r\n", text[at]))
			continue;
		if (length == VB_RULE_SIZE - 1)
			return vb_fail(error, EINVAL, "a rule has at most %zu characters", length);
		rule->text[length++] = (char)(text[at] > ' ' && text[at] <= '~' ? text[at] : '?');
	}
	memcpy(copy, rule->text, sizeof(copy));
	if (!vb_read_name(&kind, strsep(&rest, ":"), kind_names, "", "a kind of fault", error))
		return false;
	rule->kind = kind;
	while (rest && *rest) {
		if (!read_pair(rule, strsep(&rest, ","), &given, error))
			return false;
	}
	if ((given & KEY(RATE)) && rule->rate == 0)
		rule->nth = UINT64_MAX;
	if (rule->kind == VB_FAULT_REORDER && !(given & KEY(US)))
		rule->delay = USUAL_LATENESS;
	rule->strikes_cm = strikes_cm(rule, given);
	return check_whole(rule, given, error);
}

bool vb_rule_parse(struct vb_rule *rule, const char *text, struct vb_error *error)
{
	return parse(rule, text, strlen(text), error);
}

bool vb_rules_parse(const char *list, void (*visit)(const struct vb_rule *rule),
		    struct vb_error *error)
{
	for (struct vb_rule rule; *(list += strspn(list, "; \t\r\n"));) {
		size_t size = strcspn(list, ";");

		if (!parse(&rule, list, size, error))
			return false;
		visit(&rule);
		list += size;
	}
	return true;
}

bool vb_seed_parse(uint64_t *seed, const char *text, struct vb_error *error)
{
	return vb_read_number(seed, text, 0, UINT64_MAX, error);
}
