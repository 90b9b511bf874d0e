/* Parses the numbers, times and names in a rule. */
#include "fault/values.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/faults.h"
#include "fault/calls.h"

#define LONGEST_TIME (1e6 * (double)VB_SECOND)

// clang-format off
#define ERROR(name) { #name, name }
#define STATUS(name) { #name, IBV_WC_##name }
#define OPCODE(name) (UINT32_C(1) << IBV_WR_##name)

const struct vb_name vb_errno_names[] = {
	ERROR(EACCES), ERROR(EADDRINUSE), ERROR(EADDRNOTAVAIL), ERROR(EAFNOSUPPORT), ERROR(EAGAIN),
	ERROR(EBADF), ERROR(EBUSY), ERROR(ECONNREFUSED), ERROR(ECONNRESET), ERROR(EEXIST),
	ERROR(EFAULT), ERROR(EHOSTUNREACH), ERROR(EINTR), ERROR(EINVAL), ERROR(EIO), ERROR(EMFILE),
	ERROR(ENETDOWN), ERROR(ENETUNREACH), ERROR(ENOBUFS), ERROR(ENODATA), ERROR(ENODEV),
	ERROR(ENOENT), ERROR(ENOMEM), ERROR(ENOSPC), ERROR(ENOSYS), ERROR(ENOTCONN), ERROR(ENOTSUP),
	ERROR(EOPNOTSUPP), ERROR(EPERM), ERROR(EREMOTEIO), ERROR(ETIMEDOUT), { 0 },
};

const struct vb_name vb_status_names[] = {
	STATUS(LOC_LEN_ERR), STATUS(LOC_QP_OP_ERR), STATUS(LOC_PROT_ERR), STATUS(WR_FLUSH_ERR),
	STATUS(MW_BIND_ERR), STATUS(BAD_RESP_ERR), STATUS(LOC_ACCESS_ERR), STATUS(REM_INV_REQ_ERR),
	STATUS(REM_ACCESS_ERR), STATUS(REM_OP_ERR), STATUS(RETRY_EXC_ERR),
	STATUS(RNR_RETRY_EXC_ERR), STATUS(REM_ABORT_ERR), STATUS(FATAL_ERR),
	STATUS(RESP_TIMEOUT_ERR), STATUS(GENERAL_ERR), { 0 },
};
// clang-format on

const struct vb_name vb_opcode_names[] = {
	{ "SEND", OPCODE(SEND) },
	{ "SEND_WITH_IMM", OPCODE(SEND_WITH_IMM) },
	{ "SEND_WITH_INV", OPCODE(SEND_WITH_INV) },
	{ "RDMA_WRITE", OPCODE(RDMA_WRITE) },
	{ "RDMA_WRITE_WITH_IMM", OPCODE(RDMA_WRITE_WITH_IMM) },
	{ "RDMA_READ", OPCODE(RDMA_READ) },
	{ "ATOMIC_CMP_AND_SWP", OPCODE(ATOMIC_CMP_AND_SWP) },
	{ "ATOMIC_FETCH_AND_ADD", OPCODE(ATOMIC_FETCH_AND_ADD) },
	{ "ATOMIC_WRITE", OPCODE(ATOMIC_WRITE) },
	{ "TSO", OPCODE(TSO) },
	{ "WRITE", OPCODE(RDMA_WRITE) | OPCODE(RDMA_WRITE_WITH_IMM) },
	{ "READ", OPCODE(RDMA_READ) },
	{ "ATOMIC", OPCODE(ATOMIC_CMP_AND_SWP) | OPCODE(ATOMIC_FETCH_AND_ADD) },
	{ "CM", UINT32_C(1) << VB_FAULT_OPCODE_CM },
	{ 0 },
};

/* Forms of one call, which are counted together. */
static const struct vb_name other_forms[] = {
	{ "ibv_query_device_ex", VB_CALL_ibv_query_device },
	{ "ibv_query_gid_ex", VB_CALL_ibv_query_gid },
	{ "ibv_reg_mr_iova", VB_CALL_ibv_reg_mr },
	{ "ibv_reg_mr_iova2", VB_CALL_ibv_reg_mr },
	{ "ibv_create_cq_ex", VB_CALL_ibv_create_cq },
	{ "ibv_create_srq_ex", VB_CALL_ibv_create_srq },
	{ "ibv_create_qp_ex", VB_CALL_ibv_create_qp },
	{ "ibv_create_ah_from_wc", VB_CALL_ibv_create_ah },
	{ "rdma_create_qp_ex", VB_CALL_rdma_create_qp },
	{ "rdma_create_srq_ex", VB_CALL_rdma_create_srq },
	{ "rdma_join_multicast_ex", VB_CALL_rdma_join_multicast },
	{ "rdma_reject_ece", VB_CALL_rdma_reject },
	{ 0 },
};

static void append(struct vb_error *error, const char *separator, const char *word)
{
	size_t length = strlen(error->text);

	snprintf(error->text + length, sizeof(error->text) - length, "%s%s", separator, word);
}

static const struct vb_name *find_name(const struct vb_name *names, const char *text)
{
	while (names->name && strcasecmp(names->name, text) != 0)
		names++;
	return names->name ? names : NULL;
}

bool vb_read_name(uint32_t *value, const char *text, const struct vb_name *names,
		  const char *prefix, const char *what, struct vb_error *error)
{
	size_t skipped = strncasecmp(text, prefix, strlen(prefix)) ? 0 : strlen(prefix);
	const struct vb_name *found = find_name(names, text + skipped);

	if (found) {
		*value = found->value;
		return true;
	}
	vb_fail(error, EINVAL, "'%.40s' is not %s: use", text, what);
	for (const struct vb_name *name = names; name->name; name++)
		append(error, name == names ? " " : name[1].name ? ", " : " or ", name->name);
	return false;
}

/* How many pairs of neighbouring letters two words share, less those that only `name` has. */
static int likeness(const char *name, const char *text)
{
	int score = 0;

	for (; name[1]; name++)
		score += strcasestr(text, (char[]){ name[0], name[1], '\0' }) ? 2 : -1;
	return score;
}

bool vb_read_call(int *call, const char *text, struct vb_error *error)
{
	const struct vb_name *form = find_name(other_forms, text);
	const char *nearest = vb_calls[0].name;

	for (*call = 0; *call < VB_CALLS; ++*call) {
		const char *name = vb_calls[*call].name;

		if (form ? (int)form->value == *call : !strcasecmp(name, text))
			return true;
		if (likeness(name, text) > likeness(nearest, text))
			nearest = name;
	}
	return vb_fail(error, EINVAL,
		       "'%.60s' is not a call that can fail: use one such as %s; "
		       "'verbena fault --list' shows them all",
		       text, nearest);
}

bool vb_read_number(uint64_t *value, const char *text, uint64_t least, uint64_t most,
		    struct vb_error *error)
{
	char *end;

	errno = 0;
	*value = strtoull(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);
	if (*text >= '0' && *text <= '9' && !*end && !errno && *value >= least && *value <= most)
		return true;
	return vb_fail(error, EINVAL, "'%.40s' is not valid: use a whole number from %ju to %ju",
		       text, (uintmax_t)least, (uintmax_t)most);
}

/* Returns what follows the number, or NULL if there is none. */
static const char *read_decimal(double *value, const char *text)
{
	double divisor = 1;
	bool has_point = false;
	bool has_digit = false;

	for (*value = 0;; text++) {
		if (*text == '.' && !has_point) {
			has_point = true;
			continue;
		}
		if (*text < '0' || *text > '9')
			break;
		has_digit = true;
		*value = *value * 10 + (*text - '0');
		divisor *= has_point ? 10 : 1;
	}
	*value /= divisor;
	return has_digit ? text : NULL;
}

bool vb_read_rate(double *rate, const char *text, struct vb_error *error)
{
	const char *rest = read_decimal(rate, text);

	if (rest && *rest == '%') {
		*rate /= 100;
		rest++;
	}
	return (rest && !*rest && *rate <= 1) ||
	       vb_fail(error, EINVAL, "'%.40s' is not a rate: use 0 to 1, such as 0.01, or 1%%",
		       text);
}

bool vb_read_gbps(uint64_t *bits_per_second, const char *text, struct vb_error *error)
{
	double gbps;
	const char *rest = read_decimal(&gbps, text);

	if (!rest || *rest || !(gbps == 0 || (gbps >= 1e-6 && gbps <= 1e4)))
		return vb_fail(
			error, EINVAL,
			"'%.40s' is not a bandwidth: use 0.000001 to 10000, or 0 for no limit",
			text);
	*bits_per_second = (uint64_t)(gbps * 1e9);
	return true;
}

bool vb_read_time(uint64_t *nanoseconds, const char *text, struct vb_error *error)
{
	static const struct vb_name units[] = {
		{ "us", VB_MICROSECOND }, { "ms", VB_MILLISECOND }, { "s", VB_SECOND }, { 0 }
	};
	double count;
	const char *rest = read_decimal(&count, text);
	const struct vb_name *unit = rest ? find_name(units, *rest ? rest : "s") : NULL;

	if (!unit || count * unit->value > LONGEST_TIME)
		return vb_fail(error, EINVAL,
			       "'%.40s' is not a time: use a number and us, ms or s, such as "
			       "250ms, up to 1000000s",
			       text);
	*nanoseconds = (uint64_t)(count * unit->value);
	return true;
}
