/*
 * Listing a card's objects from outside the fabric. A reader has no guard, so it copies each record
 * from its file, and keeps the copy only if the object's number is still the same afterwards.
 */
#include "provider/sysfs/resources.h"

#include <stdlib.h>
#include <unistd.h>

#include "object/cq.h"
#include "object/key.h"
#include "object/qp.h"
#include "provider/sysfs/cards.h"

struct search {
	unsigned card;
	vb_resource_visitor *visit;
	void *argument;
	const struct vb_peek *peek;
	bool is_on_card[VB_MAX_ARENAS];
	/* The arena that was read last. */
	uint32_t slot;
	int fd;
};

union record {
	struct vb_object object;
	struct vb_qp_record qp;
	struct vb_key_record mr;
	struct vb_cq_record cq;
	struct vb_rq_record srq;
};

static bool read_arena(struct search *search, uint32_t slot, vb_ref offset, void *to, size_t size)
{
	if (search->fd < 0 || search->slot != slot) {
		if (search->fd >= 0)
			close(search->fd);
		search->fd = vb_peek_open_arena(search->peek, slot);
		search->slot = slot;
	}
	/* A small record may lie at the end of the file. */
	memset(to, 0, size);
	return search->fd >= 0 && pread(search->fd, to, size, offset) > 0;
}

static void visit_contexts(struct search *search)
{
	const struct vb_fabric *fabric = search->peek->fabric;

	for (uint32_t slot = 0; slot < atomic_load(&fabric->arena_count); slot++) {
		struct vb_context_record context;

		if (!atomic_load(&fabric->arenas[slot].in_use) ||
		    !read_arena(search, slot, 0, &context, sizeof(context)) ||
		    !vb_card_has_port(search->card, search->peek, context.ports[0]))
			continue;
		search->is_on_card[slot] = true;

		const struct vb_process *keeper = vb_peek_process(
			search->peek, atomic_load(&fabric->arenas[slot].keeper.holder));

		if (keeper)
			search->visit(&(struct vb_resource){ .kind = VB_KINDS,
							     .handle = slot,
							     .context = slot,
							     .pid = keeper->identity.pid },
				      search->argument);
	}
}

/* False if the record is of no kind that is listed. */
static bool describe(const union record *record, struct vb_resource *resource)
{
	const struct vb_qp_record *qp = &record->qp;

	switch (resource->kind) {
	case VB_KIND_PD:
		return true;
	case VB_KIND_CQ:
		resource->cq_entries = record->cq.capacity;
		return true;
	case VB_KIND_SRQ:
		resource->pd = record->srq.pd;
		resource->srq_type = record->srq.tags	      ? IBV_SRQT_TM
				     : record->srq.xrc_domain ? IBV_SRQT_XRC
							      : IBV_SRQT_BASIC;
		return true;
	case VB_KIND_MR:
		resource->handle |= VB_KEY_HANDLE_BIT;
		resource->pd = record->mr.pd;
		resource->mr.key = record->mr.key;
		resource->mr.iova = record->mr.iova;
		resource->mr.length = record->mr.length;
		return resource->mr.key;
	case VB_KIND_QP:
		resource->pd = qp->pd;
		resource->qp.qpn = qp->qpn;
		resource->qp.peer_qpn = qp->attr.dest_qp_num;
		resource->qp.rq_psn = qp->expected_psn & VB_PSN_MASK;
		resource->qp.sq_psn = qp->sq.next_psn & VB_PSN_MASK;
		resource->qp.port = qp->attr.port_num;
		resource->qp.type = qp->type;
		resource->qp.state = vb_qp_state(qp);
		return true;
	default:
		return false;
	}
}

static void visit_number(struct search *search, const _Atomic uint64_t *place)
{
	uint64_t entry = atomic_load(place);
	uint32_t slot = vb_entry_arena(entry);
	union record record;

	if (!(entry & VB_ENTRY_LIVE) || !search->is_on_card[slot] ||
	    !read_arena(search, slot, (vb_ref)entry, &record, sizeof(record)) ||
	    atomic_load(place) != entry)
		return;

	const struct vb_process *owner = vb_peek_process(search->peek, record.object.owner);
	uint64_t dependants = record.object.dependants;
	struct vb_resource resource = {
		.kind = record.object.kind,
		.handle = record.object.number,
		.context = slot,
		.pid = owner ? owner->identity.pid : 0,
		.users = dependants % VB_ONE_KEY + dependants % VB_ONE_CHANGE / VB_ONE_KEY,
	};

	if (owner && dependants != VB_RETIRED && describe(&record, &resource))
		search->visit(&resource, search->argument);
}

static int visit_all(const struct vb_peek *peek, void *argument)
{
	static const enum vb_table tables[] = { VB_TABLE_HANDLE, VB_TABLE_KEY, VB_TABLE_QP };
	struct search *search = argument;

	search->peek = peek;
	visit_contexts(search);
	for (const enum vb_table *table = tables; table < tables + VB_COUNT(tables); table++) {
		uint32_t size = atomic_load(&peek->fabric->tables[*table].size);

		for (uint32_t slot = 0; slot < size; slot++)
			visit_number(search, &peek->fabric->numbers[*table][slot]);
	}
	if (search->fd >= 0)
		close(search->fd);
	return 0;
}

int vb_resources_visit(unsigned card, vb_resource_visitor *visit, void *argument)
{
	struct search search = { .card = card, .visit = visit, .argument = argument, .fd = -1 };

	return vb_peek(visit_all, &search);
}
