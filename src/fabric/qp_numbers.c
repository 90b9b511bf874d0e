/* Counting a device's QP numbers, and finding the QP that has one. */
#include "fabric/qp_numbers.h"

#include "base/address.h"
#include "base/explain.h"

/* A device goes round a span of numbers, which doubles when a search meets too many in use. */
enum {
	FIRST_SPAN = 4 * VB_QP_BLOCK_SIZE,
	PATIENCE = FIRST_SPAN / 2
};

static _Atomic uint32_t *claim_of(const uint8_t gid[16], uint32_t qpn,
				  uint32_t (*get)(enum vb_record_kind kind, const void *key))
{
	struct vb_qp_block_key key = { .block = qpn / VB_QP_BLOCK_SIZE };

	memcpy(key.gid, gid, sizeof(key.gid));

	uint32_t id = get(VB_RECORD_QP_BLOCK, &key);

	return id ? &vb_fabric->qp_blocks[id].numbers[qpn % VB_QP_BLOCK_SIZE] : NULL;
}

uint32_t vb_qpn_resolve_counted(const uint8_t gid[16], uint32_t qpn)
{
	_Atomic uint32_t *claim = claim_of(gid, qpn, vb_hardware_find);

	return claim ? atomic_load(claim) : 0;
}

/* A claim lapses when its QP's fabric-wide number is freed, so nobody has to give it back. */
static bool take(_Atomic uint32_t *claim, uint32_t number)
{
	uint32_t holder = atomic_load(claim);

	return holder == number || (!vb_number_is_taken(VB_TABLE_QP, holder) &&
				    atomic_compare_exchange_strong(claim, &holder, number));
}

/* Claims `qpn` under all the ports' GIDs or none. Returns 0, EBUSY or ENOMEM. */
static int claim_everywhere(const uint32_t ports[VB_DEVICE_PORTS], uint32_t qpn, uint32_t number)
{
	_Atomic uint32_t *taken[VB_DEVICE_PORTS * VB_GID_TABLE_SIZE];
	unsigned count = 0;
	int err = 0;

	for (unsigned i = 0; !err && i < VB_COUNT(taken) && ports[i / VB_GID_TABLE_SIZE]; i++) {
		const struct vb_port_record *port = vb_port_record(ports[i / VB_GID_TABLE_SIZE]);
		const union ibv_gid *gid = &vb_gids_of(port)->gids[i % VB_GID_TABLE_SIZE];

		if (vb_gid_is_wildcard(gid->raw))
			continue;
		taken[count] = claim_of(gid->raw, qpn, vb_hardware_obtain);
		err = !taken[count] ? ENOMEM : take(taken[count], number) ? 0 : EBUSY;
		count += !err;
	}
	while (err && count--)
		atomic_compare_exchange_strong(taken[count], &(uint32_t){ number }, 0);
	return err;
}

void vb_qpn_claim_again(const struct vb_port_record *port, uint32_t qpn, uint32_t number)
{
	const union ibv_gid *gids = vb_gids_of(port)->gids;

	for (unsigned i = 0; qpn < VB_COUNTED_QPNS && i < VB_GID_TABLE_SIZE; i++) {
		_Atomic uint32_t *claim = vb_gid_is_wildcard(gids[i].raw)
						  ? NULL
						  : claim_of(gids[i].raw, qpn, vb_hardware_obtain);

		if (claim)
			take(claim, number);
	}
}

uint32_t vb_qpn_assign(const uint32_t ports[VB_DEVICE_PORTS], uint32_t number)
{
	struct vb_device_record *device = vb_device_of(vb_port_record(ports[0]));
	uint32_t first = device->key.first_qpn, most = VB_COUNTED_QPNS - first;

	if (!first)
		return number;
	for (uint32_t tries = 1; tries <= 2 * most; tries++) {
		uint32_t doublings = atomic_load(&device->qpn_doublings);
		uint32_t span = VB_MIN((uint32_t)FIRST_SPAN << doublings, most);
		uint32_t qpn = first + atomic_fetch_add(&device->qpn_cursor, 1) % span;
		int err = claim_everywhere(ports, qpn, number);

		if (err != EBUSY)
			return err ? 0 : qpn;
		if (tries % PATIENCE == 0 && span < most &&
		    atomic_compare_exchange_strong(&device->qpn_doublings, &doublings,
						   doublings + 1))
			atomic_store(&device->qpn_cursor, span);
	}
	return vb_refuse(0, "all the QP numbers at the port's addresses are in use");
}
