/* Setting the conditions of paths, and combining those that cover one way. */
#include "fabric/paths.h"

bool vb_path_set(struct vb_path_key path, struct vb_path_conditions conditions)
{
	uint32_t id = vb_hardware_obtain(VB_RECORD_PATH, &path);
	struct vb_path_record *record = &vb_fabric->paths[id];

	if (!id)
		return false;
	record->latency = conditions.latency;
	record->bits_per_second = conditions.bits_per_second;
	record->loss_per_million = conditions.loss_per_million;
	record->is_cut = conditions.is_cut;
	/* Senders that have cached their look-ups must ask again. */
	vb_fabric_note_change();
	return true;
}

static void add(struct vb_path_conditions *sum, const struct vb_path_record *record)
{
	uint64_t rate = record->bits_per_second;
	uint32_t loss = record->loss_per_million;

	sum->is_cut |= record->is_cut;
	sum->latency += record->latency;
	sum->loss_per_million = VB_MAX(sum->loss_per_million, loss);
	if (rate && (!sum->bits_per_second || rate < sum->bits_per_second))
		sum->bits_per_second = rate;
}

struct vb_path_conditions vb_path_conditions(const struct vb_port_record *from, uint32_t to_node)
{
	const struct vb_device_key *device = &vb_device_of(from)->key;
	struct vb_path_conditions sum = { 0 };

	/* Each bit of `named` chooses between one member's value and "any". */
	for (unsigned named = 0; named < (to_node ? 8 : 4); named++) {
		const struct vb_path_key key = { .from_node = named & 1 ? device->node : 0,
						 .rail = named & 2 ? device->index + 1 : 0,
						 .to_node = named & 4 ? to_node : 0 };
		uint32_t id = vb_hardware_find(VB_RECORD_PATH, &key);

		if (id)
			add(&sum, &vb_fabric->paths[id]);
	}
	return sum;
}
