/* Creates indirection tables, and the QPs that spread frames over them. */
#include "provider/control/rss.h"

#include "base/explain.h"
#include "provider/control/wq.h"

struct soft_table {
	struct vb_proxy proxy;
	struct ibv_rwq_ind_table verbs;
};

static struct soft_table *soft_table(struct ibv_rwq_ind_table *table)
{
	return vb_container_of(table, struct soft_table, verbs);
}

static void free_record(const struct vb_allocator *allocator, struct vb_indirection_record *record)
{
	for (uint32_t i = 0; i < record->size; i++)
		vb_release_number(allocator->arena, VB_KIND_QP, record->queues[i]);
	vb_object_free(allocator, &record->object);
}

static int dismantle(struct vb_proxy *proxy)
{
	struct vb_object *record;

	if (vb_proxy_is_inherited(proxy))
		return 0;

	int err = vb_proxy_retire(proxy, &record);

	if (!err)
		free_record(&proxy->context->allocator, (struct vb_indirection_record *)record);
	return err;
}

static void discard(struct vb_proxy *proxy)
{
	dismantle(proxy);
}

struct ibv_rwq_ind_table *vb_create_indirection(struct ibv_context *context,
						struct ibv_rwq_ind_table_init_attr *attr)
{
	if (vb_exceeds("log_ind_tbl_size", attr->log_ind_tbl_size, "the device's limit",
		       VB_MAX_INDIRECTION_LOG))
		return vb_null(EINVAL);

	uint32_t size = UINT32_C(1) << attr->log_ind_tbl_size;
	struct soft_table *table = vb_proxy_alloc(context, sizeof(*table));

	if (!table)
		return NULL;

	struct vb_indirection_record *record = vb_proxy_create_record(
		&table->proxy, VB_KIND_INDIRECTION, sizeof(*record) + size * sizeof(uint32_t));

	if (!record)
		return vb_proxy_fail(&table->proxy, ENOMEM);
	while (record->size < size) {
		struct ibv_wq *wq = attr->ind_tbl[record->size];

		if (!wq || wq->context != context ||
		    !vb_proxy_acquire(&vb_soft_wq(wq)->qp->proxy)) {
			free_record(&table->proxy.context->allocator, record);
			return vb_proxy_fail(
				&table->proxy,
				vb_refuse(EINVAL,
					  "ind_tbl has an entry that is no WQ of this context"));
		}
		record->queues[record->size++] = vb_soft_wq(wq)->qp->proxy.handle.number;
	}
	table->proxy.discard = discard;
	table->verbs.ind_tbl_handle = table->verbs.ind_tbl_num = (int)record->object.number;
	vb_object_publish(&record->object);
	return &table->verbs;
}

int vb_destroy_indirection(struct ibv_rwq_ind_table *verbs)
{
	struct soft_table *table = soft_table(verbs);
	int err = dismantle(&table->proxy);

	if (!err)
		vb_proxy_free(&table->proxy);
	return err;
}

/* A card hashes one IP version and one transport for each QP. */
static bool mixes_protocols(uint64_t fields)
{
	return ((fields & VB_HASH_IPV4) && (fields & VB_HASH_IPV6)) ||
	       ((fields & VB_HASH_TCP) && (fields & VB_HASH_UDP));
}

static bool asks_for_queues(const struct ibv_qp_init_attr_ex *init)
{
	return init->send_cq || init->recv_cq || init->srq || init->cap.max_send_wr ||
	       init->cap.max_recv_wr || init->cap.max_recv_sge;
}

int vb_rss_check(const struct ibv_qp_init_attr_ex *init)
{
	const struct ibv_rx_hash_conf *hash = &init->rx_hash_conf;

	if (!(init->comp_mask & IBV_QP_INIT_ATTR_IND_TABLE) ||
	    !(init->comp_mask & IBV_QP_INIT_ATTR_RX_HASH) || !init->rwq_ind_tbl ||
	    asks_for_queues(init))
		return vb_refuse(EINVAL, "an RSS QP takes a table and a hash, and no queues");
	if (init->qp_type != IBV_QPT_RAW_PACKET ||
	    hash->rx_hash_function != IBV_RX_HASH_FUNC_TOEPLITZ ||
	    (hash->rx_hash_fields_mask & ~(uint64_t)VB_HASH_FIELDS))
		return vb_refuse(
			EOPNOTSUPP,
			"RSS is for raw packet QPs, with Toeplitz over addresses and ports");
	if (!hash->rx_hash_key || hash->rx_hash_key_len != VB_RSS_KEY_SIZE ||
	    mixes_protocols(hash->rx_hash_fields_mask))
		return vb_refuse(
			EINVAL,
			"the hash takes a key of %d bytes, one IP version and one transport",
			VB_RSS_KEY_SIZE);
	return 0;
}

int vb_rss_acquire(struct vb_rss *rss, const struct ibv_qp_init_attr_ex *init)
{
	const struct vb_proxy *table = &soft_table(init->rwq_ind_tbl)->proxy;
	void *record = vb_proxy_acquire(table);

	if (!record)
		return EINVAL;
	rss->table = vb_arena_ref(table->context->allocator.arena, record);
	rss->fields = (uint32_t)init->rx_hash_conf.rx_hash_fields_mask;
	memcpy(rss->key, init->rx_hash_conf.rx_hash_key, sizeof(rss->key));
	return 0;
}

void vb_rss_release(const struct vb_arena *arena, const struct vb_rss *rss)
{
	if (rss->table)
		vb_object_release(vb_arena_at(arena, rss->table));
}
