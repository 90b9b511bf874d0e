/* Limits how often a line is printed. */
#include "base/throttle.h"

#include "base/clock.h"
#include "base/random.h"

bool vb_throttle_admits(struct vb_throttle *throttle, uint64_t key)
{
	uint64_t now = vb_now();
	int vacant = -1;

	for (int i = 0; i < VB_THROTTLE_MOST; i++) {
		if (throttle->admitted[i].until <= now)
			vacant = i;
		else if (throttle->admitted[i].key == key)
			return false;
	}
	if (vacant < 0)
		return false;
	throttle->admitted[vacant].key = key;
	throttle->admitted[vacant].until = now + throttle->period;
	return true;
}

uint64_t vb_throttle_key(const void *bytes, size_t size)
{
	uint64_t key = size;

	for (size_t i = 0; i < size; i++)
		key = vb_mix(key + ((const uint8_t *)bytes)[i]);
	return key;
}
