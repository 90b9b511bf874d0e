/* Saying why: what a card leaves at "Invalid argument" or "retry counter exceeded". */
#pragma once

#include <inttypes.h>
#include <stdbool.h>

#include "base/compiler.h"

/* `log` is a path that stays valid, or empty for stderr. */
void vb_explain_configure(bool quiet, const char *log);

/* Whether vb_explain() prints, for callers who have work to do first. */
bool vb_explains(void);

/* Prints "verbena: " and one line, where the user wants explanations. Keeps errno. */
VB_COLD void vb_explain(const char *format, ...) VB_PRINTF(1, 2);

/* The same, but even if the user asked for quiet. */
VB_COLD void vb_report(const char *format, ...) VB_PRINTF(1, 2);

/* From now on, every thread keeps the reason for its latest refusal. */
void vb_reasons_enable(void);

VB_COLD void vb_note_reason(const char *format, ...) VB_PRINTF(1, 2);

/* For `return vb_refuse(EINVAL, "%u SGEs exceed max_sge %u", ...)`. Keeps errno. */
#define vb_refuse(err, ...) (vb_note_reason(__VA_ARGS__), (err))

/*
 * The reason noted on this thread since the last call, or NULL. It is valid until the thread's
 * next refusal. Call it before a verb too, to drop a reason that nobody took.
 */
const char *vb_reason_take(void);

/* Whether a value is above its limit, which is then the reason. `limit_name` says whose it is. */
static inline bool vb_exceeds(const char *name, uint64_t value, const char *limit_name,
			      uint64_t limit)
{
	return vb_unlikely(value > limit) && vb_refuse(true, "%s %" PRIu64 " is above %s, %" PRIu64,
						       name, value, limit_name, limit);
}
