/* Lists, opens, imports and closes the system's devices, and gives each context its chain. */
#include "real/context.h"

#include <stdlib.h>
#include <string.h>

#include "base/hostile.h"
#include "check/layer.h"
#include "fabric/settings.h"
#include "fault/failing.h"
#include "fault/layer.h"
#include "hostile/layer.h"
#include "real/failures.h"
#include "real/holding.h"
#include "real/limits.h"
#include "trace/layer.h"

static struct vb_real_context *_Atomic newest;

struct vb_real_context *vb_real_context_find(const struct ibv_context *context)
{
	struct vb_real_context *each = context ? newest : NULL;

	while (each && atomic_load_explicit(&each->verbs, memory_order_acquire) != context)
		each = each->older;
	return each;
}

static struct vb_context *context_of(struct ibv_context *context)
{
	return &vb_real_context_find(context)->context;
}

static struct vb_real_context *take_record(void)
{
	struct vb_real_context *record = newest;

	while (record && atomic_exchange(&record->is_taken, true))
		record = record->older;
	if (record || !(record = calloc(1, sizeof(*record))))
		return record;
	record->is_taken = true;
	record->older = newest;
	while (!atomic_compare_exchange_weak(&newest, &record->older, record))
		continue;
	return record;
}

static void release_record(struct vb_real_context *record)
{
	record->verbs = NULL;
	record->is_taken = false;
}

int vb_real_start(void)
{
	struct vb_error error;

	if (!vb_settings_init(&error) || !vb_real_limits_load(&error)) {
		vb_log("%s", error.text);
		return errno = EINVAL;
	}
	vb_check_is_on();
	return 0;
}

static int admit_on_device(enum vb_call call, int device)
{
	int err = vb_real_start();

	return err || vb_cm_depth
		       ? err
		       : vb_check_result(vb_calls[call].name, vb_fault_device_call(call, device));
}

int vb_real_admit(enum vb_call call, struct ibv_context *context)
{
	return vb_cm_depth || !vb_is_layered(context)
		       ? 0
		       : vb_check_result(vb_calls[call].name, vb_fault_call(call, context));
}

/* Its place in the list, which is how a fault rule names it. */
static int number_of(const struct ibv_device *device)
{
	int saved_errno = errno, number = VB_ANY;
	bool was_inside = vb_is_in_system;

	/* Listing makes rdma-core ask the kernel again, so only when something needs the number. */
	if (!device || (!vb_faults_are_on() && !vb_trace_spool))
		return number;
	vb_is_in_system = true;

	struct ibv_device **list = vb_system(ibv_get_device_list)(NULL);

	for (int i = 0; list && list[i]; i++) {
		if (!strcmp(list[i]->name, device->name))
			number = i;
	}
	if (list)
		vb_system(ibv_free_device_list)(list);
	vb_is_in_system = was_inside;
	errno = saved_errno;
	return number;
}

/* No rule can come later, as there is no fabric to bring it. So without one the layer is absent. */
static int attach_faults(struct ibv_context *context, struct vb_ops *ops)
{
	return vb_faults_are_on() ? vb_fault_attach(context, ops) : 0;
}

static void bottom_close_context(struct ibv_context *context)
{
	VB_IN_SYSTEM;
	vb_passage->result = vb_system(ibv_close_device)(context);
}

/* The table grows downwards from the context, and an older library has less of it. */
static void save_table(struct verbs_context *saved, struct ibv_context *context)
{
	const struct verbs_context *table = verbs_get_ctx(context);
	size_t size = VB_MIN(table->sz, sizeof(*saved));

	memset(saved, 0, sizeof(*saved));
	memcpy((char *)(saved + 1) - size, (const char *)(table + 1) - size, size);
}

/* On failure the context is closed. */
static struct ibv_context *adopt(struct ibv_context *context)
{
	static vb_layer_attach *const layers[VB_LAYERS] = {
		[VB_LAYER_CHECK] = vb_check_attach,	[VB_LAYER_TRACE] = vb_trace_attach,
		[VB_LAYER_FAULT] = attach_faults,	[VB_LAYER_HOSTILE] = vb_hostile_attach,
		[VB_LAYER_HOLDING] = vb_holding_attach, [VB_LAYER_LIMITS] = vb_real_limits_attach,
	};

	if (!vb_fresh(context))
		return NULL;

	struct vb_real_context *record = verbs_get_ctx(context) ? take_record() : NULL;
	int err = verbs_get_ctx(context) ? ENOMEM : EOPNOTSUPP;

	if (!record) {
		bottom_close_context(context);
		return vb_null(vb_passage->error = err);
	}
	save_table(&record->context.verbs, context);
	record->verbs = context;
	record->bottom = (struct vb_ops){ .close_context = bottom_close_context };
	record->context.ops = &record->bottom;
	vb_real_bottom_of_memory(context, &record->bottom);
	vb_real_bottom_of_queues(context, &record->bottom);
	vb_real_bottom_of_queries(&record->bottom);
	err = vb_chain_build_beside(&record->context, context, NULL, number_of(context->device),
				    layers);
	if (err) {
		release_record(record);
		return vb_null(vb_passage->error = err);
	}
	vb_real_replace_memory_verbs(context);
	vb_real_replace_queue_verbs(context);
	vb_real_replace_queries(context);
	return context;
}

VB_EXPORT struct ibv_device **ibv_get_device_list(int *num_devices)
{
	__typeof__(ibv_get_device_list) *list = vb_system(ibv_get_device_list);

	if (list && (vb_is_in_system || !admit_on_device(VB_CALL_ibv_get_device_list, VB_ANY)))
		return list(num_devices);
	if (num_devices)
		*num_devices = 0;
	return vb_null(list ? errno : ENOSYS);
}

static struct ibv_context *open_device(struct ibv_device *device)
{
	VB_IN_SYSTEM;
	return vb_system(ibv_open_device)(device);
}

VB_EXPORT struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	if (vb_is_in_system)
		return open_device(device);
	VB_PASSAGE();
	if (vb_plan_start())
		return vb_null(EINVAL);
	return admit_on_device(VB_CALL_ibv_open_device, number_of(device))
		       ? NULL
		       : adopt(open_device(device));
}

static struct ibv_context *import_device(int cmd_fd)
{
	VB_IN_SYSTEM;
	return vb_system(ibv_import_device)(cmd_fd);
}

VB_EXPORT struct ibv_context *ibv_import_device(int cmd_fd)
{
	VB_PASSAGE();
	return admit_on_device(VB_CALL_ibv_import_device, VB_ANY) ? NULL
								  : adopt(import_device(cmd_fd));
}

VB_EXPORT int ibv_close_device(struct ibv_context *context)
{
	struct vb_real_context *record = vb_real_context_find(context);

	if (!record)
		return vb_system(ibv_close_device)(context);
	VB_PASSAGE(.destroys = context);
	if (vb_real_admit(VB_CALL_ibv_close_device, context))
		return -1;
	vb_chain_close(context);
	release_record(record);
	return passage.result;
}

VB_EARLY_CONSTRUCTOR static void tell_layers(void)
{
	static const struct vb_foreign foreign = { context_of, vb_real_is_plain_cq,
						   vb_real_explain_completion };

	vb_foreign = &foreign;
}
