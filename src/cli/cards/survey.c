/* Asks a real device what it is, and tries what no query shows. It sends nothing. */
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/cards/card.h"
#include "cli/real.h"
#include "cli/report.h"

/* The command has our own verbs linked in, so the system's are called through pointers. */
#define SYSTEM(name) ((__typeof__(&(name)))vb_real_function(#name))

enum {
	LARGEST_INLINE = 1 << 16
};

static struct ibv_context *open_device(const char *name)
{
	struct ibv_device **device = vb_real_devices();

	while (*device && name && strcmp((*device)->name, name) != 0)
		device++;
	if (!*device)
		vb_die(VB_EXIT_SETUP, "there is no device %s; ibv_devices lists them", name);

	struct ibv_context *context = SYSTEM(ibv_open_device)(*device);

	if (!context || !verbs_get_ctx(context))
		vb_die(VB_EXIT_SETUP, "cannot open %s: %s", (*device)->name, strerror(errno));
	return context;
}

static void query(struct vb_card *card, struct ibv_context *context)
{
	struct verbs_context *table = verbs_get_ctx(context);
	int err = table->query_device_ex(context, NULL, &card->device, sizeof(card->device));
	struct ibv_gid_entry entry;

	if (!err)
		err = table->query_port(context, 1, &card->port, sizeof(card->port));
	if (err)
		vb_die(VB_EXIT_SETUP, "cannot query %s: %s", card->name, strerror(err));
	card->comp_vectors = context->num_comp_vectors;
	for (int index = 0; index < card->port.gid_tbl_len; index++) {
		if (!SYSTEM(_ibv_query_gid_ex)(context, 1, (uint32_t)index, &entry, 0,
					       sizeof(entry)))
			vb_card_note_gid(card, entry.gid.raw[0] == 0xfe && entry.gid.raw[1] == 0x80,
					 entry.gid_type == IBV_GID_TYPE_ROCE_V1);
	}
}

static bool makes_qp(struct ibv_pd *pd, struct ibv_cq *cq, enum ibv_qp_type type,
		     uint32_t inline_bytes, bool with_builders)
{
	struct verbs_context *table = verbs_get_ctx_op(pd->context, create_qp_ex);
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { 1, 1, 1, 1, inline_bytes },
		.qp_type = type,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND,
	};
	struct ibv_qp *qp = NULL;

	if (!with_builders)
		qp = SYSTEM(ibv_create_qp)(pd, (struct ibv_qp_init_attr *)&attr);
	else if (table)
		qp = table->create_qp_ex(pd->context, &attr);
	return qp && !SYSTEM(ibv_destroy_qp)(qp);
}

static uint32_t most_inline_bytes(struct ibv_pd *pd, struct ibv_cq *cq)
{
	uint32_t works = 0, fails = LARGEST_INLINE + 1;

	while (fails - works > 1) {
		uint32_t middle = (works + fails) / 2;

		*(makes_qp(pd, cq, IBV_QPT_RC, middle, false) ? &works : &fails) = middle;
	}
	return works;
}

static bool imports(struct ibv_context *context)
{
	struct ibv_context *imported = SYSTEM(ibv_import_device)(dup(context->cmd_fd));

	return imported && !SYSTEM(ibv_close_device)(imported);
}

static bool reregisters(struct ibv_pd *pd)
{
	static char bytes[64];
	struct ibv_mr *mr = SYSTEM(ibv_reg_mr_iova2)(pd, bytes, sizeof(bytes), (uintptr_t)bytes, 0);

	return mr && !SYSTEM(ibv_rereg_mr)(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
					   IBV_ACCESS_LOCAL_WRITE);
}

/* Closing the device frees what is made here. */
static void try_features(struct vb_card *card, struct ibv_context *context)
{
	struct ibv_pd *pd = SYSTEM(ibv_alloc_pd)(context);
	struct ibv_cq *cq = pd ? SYSTEM(ibv_create_cq)(context, 2, NULL, NULL, 0) : NULL;

	/* Otherwise a lack of locked memory would look like a lack of features. */
	if (!cq || !makes_qp(pd, cq, IBV_QPT_RC, 0, false))
		vb_die(VB_EXIT_SETUP, "cannot make an RC QP on %s: %s", card->name,
		       strerror(errno));

	const bool works[] = {
		[VB_FEATURE_UC] = makes_qp(pd, cq, IBV_QPT_UC, 0, false),
		[VB_FEATURE_BUILDERS] = makes_qp(pd, cq, IBV_QPT_RC, 0, true),
		[VB_FEATURE_IMPORT] = imports(context),
		[VB_FEATURE_DOMAINS] = ibv_alloc_td(context, &(struct ibv_td_init_attr){ 0 }),
		[VB_FEATURE_NULL_MR] = ibv_alloc_null_mr(pd),
		[VB_FEATURE_REREG] = reregisters(pd),
		[VB_FEATURE_RESIZE_CQ] = !SYSTEM(ibv_resize_cq)(cq, 64),
	};

	for (size_t feature = 0; feature < VB_COUNT(works); feature++)
		card->tried_features |= (uint32_t)works[feature] << feature;
	card->inline_bytes = most_inline_bytes(pd, cq);
	card->was_tried = true;
}

void vb_card_survey(struct vb_card *card, const char *name)
{
	struct ibv_context *context = open_device(name);

	*card = (struct vb_card){ 0 };
	snprintf(card->name, sizeof(card->name), "%s", context->device->name);
	query(card, context);
	try_features(card, context);
	SYSTEM(ibv_close_device)(context);
}
