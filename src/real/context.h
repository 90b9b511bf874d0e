/*
 * The system's contexts that are under the layers. The program holds the provider's own context
 * and objects, so vendor calls work on them. Our state lies beside them.
 */
#pragma once

#include "base/layer.h"
#include "check/refusal.h"
#include "fault/calls.h"
#include "real/limits.h"
#include "real/passage.h"
#include "real/system.h"

/* They are reused and never freed, so a look-up takes no lock. */
struct vb_real_context {
	struct ibv_context *_Atomic verbs; /* NULL while it is spare */
	struct vb_real_context *older;
	atomic_bool is_taken;
	atomic_uint counts[VB_LIMITED_KINDS];
	struct vb_ops bottom;
	/* Its `verbs` has the system's functions, as they were before ours replaced them. */
	struct vb_context context;
};

/* NULL for a context that was opened behind our back. The context is not read. */
struct vb_real_context *vb_real_context_find(const struct ibv_context *context);

/* Whether a call on this context goes through the layers, and not straight to the system. */
static inline bool vb_is_layered(const struct ibv_context *context)
{
	return !vb_is_in_system && vb_real_context_find(context);
}

static inline struct verbs_context *vb_system_table(struct ibv_context *context)
{
	return &vb_context_of(context)->verbs;
}

/* Puts one of our functions in a context's table, if the system has one there. */
#define VB_REPLACE(opened, member, function)                      \
	do {                                                      \
		if (vb_system_table(opened)->member)              \
			verbs_get_ctx(opened)->member = function; \
	} while (0)

/* Each family of verbs gives the bottom of the chain, and the entries of the context's table. */
void vb_real_bottom_of_memory(struct ibv_context *context, struct vb_ops *ops);
void vb_real_bottom_of_queues(struct ibv_context *context, struct vb_ops *ops);
void vb_real_bottom_of_queries(struct vb_ops *ops);
void vb_real_replace_memory_verbs(struct ibv_context *context);
void vb_real_replace_queue_verbs(struct ibv_context *context);
void vb_real_replace_queries(struct ibv_context *context);

/* Reads the settings, the first time. EINVAL, once it has said why, if one is wrong. */
int vb_real_start(void);

/* For vb_foreign. */
bool vb_real_is_plain_cq(const struct ibv_cq_ex *cq);

/* How deep this thread is in calls of librdmacm. */
extern VB_THREAD_LOCAL unsigned vb_cm_depth;

/*
 * Lets a fault rule fail a call that the layers' table lacks. As on the software device, rules
 * spare the calls with which librdmacm finds its devices. Sets errno.
 */
int vb_real_admit(enum vb_call call, struct ibv_context *context);

/*
 * A verb and an operation that have the same parameters. VB_FORWARD defines the exported verb and
 * bottom_OP. VB_FORWARD_ENTRY defines top_OP, for a context's table, and bottom_OP. `finish` is
 * applied to the system's result: vb_fresh for a new object, and else nothing.
 */
#define VB_ENTER(type, name, system, op, context, destroyed, parameters, arguments) \
	type name parameters                                                        \
	{                                                                           \
		if (!vb_is_layered(context))                                        \
			return (system)arguments;                                   \
		VB_PASSAGE(.destroys = (destroyed));                                \
		return vb_ops(context)->op arguments;                               \
	}
#define VB_BOTTOM(type, system, op, finish, parameters, arguments) \
	static type bottom_##op parameters                         \
	{                                                          \
		VB_IN_SYSTEM;                                      \
		return finish((system)arguments);                  \
	}
#define VB_FORWARD(type, verb, op, context, destroyed, finish, parameters, arguments)       \
	VB_EXPORT VB_ENTER(type, verb, vb_system(verb), op, context, destroyed, parameters, \
			   arguments)                                                       \
		VB_BOTTOM(type, vb_system(verb), op, finish, parameters, arguments)
#define VB_FORWARD_ENTRY(type, member, op, context, destroyed, finish, parameters, arguments)     \
	static VB_ENTER(type, top_##op, vb_system_table(context)->member, op, context, destroyed, \
			parameters, arguments) VB_BOTTOM(type, vb_system_table(context)->member,  \
							 op, finish, parameters, arguments)

#define VB_FORWARD_DESTROYER(verb, op, type, name) \
	VB_FORWARD(int, verb, op, (name)->context, name, , (struct type * name), (name))
#define VB_FORWARD_DESTROYER_ENTRY(member, op, type)                                         \
	VB_FORWARD_ENTRY(int, member, op, object->context, object, , (struct type * object), \
			 (object))
