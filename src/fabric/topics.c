/* Records and searches the topic of each object in the listeners' table. */
#include "fabric/topics.h"

bool vb_topic_set(uint32_t number, uint64_t topic)
{
	uint32_t slot = vb_number_slot(VB_TABLE_LISTENER, number);

	if (!vb_fabric_extend(&vb_fabric->topic_count, slot + 1, vb_fabric->topics,
			      sizeof(vb_fabric->topics[0])))
		return false;
	atomic_store(&vb_fabric->topics[slot], topic);
	return true;
}

uint32_t vb_topic_next(uint64_t topic, uint32_t number)
{
	while ((number = vb_number_next(VB_TABLE_LISTENER, number))) {
		uint32_t slot = vb_number_slot(VB_TABLE_LISTENER, number);

		if (slot < atomic_load(&vb_fabric->topic_count) &&
		    atomic_load(&vb_fabric->topics[slot]) == topic)
			break;
	}
	return number;
}
