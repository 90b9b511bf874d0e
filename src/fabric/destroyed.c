/* Keeps a ring of the latest destroyed QPs and keys, for explanations. */
#include "fabric/destroyed.h"

#include <string.h>

#include "base/clock.h"

static uint64_t label_of(enum vb_table table, uint32_t name)
{
	return (uint64_t)(table + 1) << 32 | name;
}

void vb_destroyed_note(enum vb_table table, uint32_t name, uint64_t address, uint64_t length)
{
	uint32_t turn = atomic_fetch_add(&vb_fabric->destruction_count, 1);
	struct vb_destruction_slot *slot = &vb_fabric->destructions[turn % VB_DESTRUCTIONS];
	const struct vb_destruction destruction = { vb_now(), address, length,
						    vb_process_get(vb_self)->identity };
	uint64_t words[VB_COUNT(slot->words)] = { 0 };

	memcpy(words, &destruction, sizeof(destruction));
	atomic_store_explicit(&slot->label, 0, memory_order_relaxed);
	/* With release, so that a reader who sees a new word also sees the old label gone. */
	for (size_t i = 0; i < VB_COUNT(words); i++)
		atomic_store_explicit(&slot->words[i], words[i], memory_order_release);
	atomic_store_explicit(&slot->label, label_of(table, name), memory_order_release);
}

bool vb_destroyed_find(enum vb_table table, uint32_t name, struct vb_destruction *destruction)
{
	uint32_t count = atomic_load(&vb_fabric->destruction_count);
	uint64_t label = label_of(table, name);

	for (uint32_t age = 1; age <= VB_DESTRUCTIONS; age++) {
		struct vb_destruction_slot *slot =
			&vb_fabric->destructions[(count - age) % VB_DESTRUCTIONS];
		uint64_t words[VB_COUNT(slot->words)];

		if (atomic_load(&slot->label) != label)
			continue;
		for (size_t i = 0; i < VB_COUNT(words); i++)
			words[i] = atomic_load(&slot->words[i]);
		memcpy(destruction, words, sizeof(*destruction));
		return atomic_load(&slot->label) == label;
	}
	return false;
}
