#include "check/buffers.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/random.h"
#include "check/unmaps.h"
#include "devtools/valgrind.h"
#include "provider/context.h"
#include "transport/access.h"

/* Asking the kernel costs more than a small request, so for a busy region its answer is reused. */
#define ANSWER_LASTS (16 * VB_MICROSECOND)
#define BUSY_AFTER 1000

static uintptr_t heap_start, page_size;

/* Regions that the kernel has lately said are whole. Under vb_check_lock. */
static struct answer {
	uintptr_t address;
	size_t length;
	uint64_t count, until;
} answers[64];

static bool kernel_has(uintptr_t start, size_t length)
{
	int saved_errno = errno;
	uintptr_t skew = start % page_size;

	/* Valgrind takes this question for a read of the whole pages. */
	VALGRIND_DISABLE_ERROR_REPORTING;

	bool mapped = !syscall(SYS_msync, start - skew, length + skew, MS_ASYNC) || errno != ENOMEM;

	VALGRIND_ENABLE_ERROR_REPORTING;
	errno = saved_errno;
	return mapped;
}

/* Where sbrk() began: the 47th field, counted from the end of the second, which is free text. */
static uintptr_t find_heap_start(void)
{
	char line[1024] = "";
	int fd = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
	const char *field =
		fd >= 0 && read(fd, line, sizeof(line) - 1) > 0 ? strrchr(line, ')') : NULL;

	if (fd >= 0)
		close(fd);
	for (int number = 2; field && number < 47; number++)
		field = strchr(field + 1, ' ');

	uintptr_t start = field ? strtoull(field, NULL, 10) : 0;
	uintptr_t end = (uintptr_t)sbrk(0);

	/* Under an emulator that is the emulator's heap. */
	return start && start < end && kernel_has(start, end - start) ? start : end;
}

void vb_buffers_start(void)
{
	page_size = (uintptr_t)sysconf(_SC_PAGESIZE);
	heap_start = find_heap_start();
}

/* free() unmaps behind the shim's back, so only the kernel knows. The heap needs no asking. */
static bool is_mapped(const struct vb_region *region, uintptr_t start, size_t length)
{
	if (start >= heap_start && start + length <= (uintptr_t)sbrk(0))
		return true;

	struct answer *answer = &answers[vb_mix(region->address) % VB_COUNT(answers)];
	uint64_t now = vb_now();

	if (answer->address != region->address || answer->length != region->length)
		*answer = (struct answer){ .address = region->address, .length = region->length };
	if (now < answer->until)
		return true;
	if (!kernel_has(region->address, region->length))
		return kernel_has(start, length);
	if (++answer->count >= BUSY_AFTER)
		answer->until = now + ANSWER_LASTS;
	return true;
}

/* Each step is one-to-one, so a change to any single word always shows. */
static uint64_t step(uint64_t digest, uint64_t word)
{
	digest = (digest ^ word) * UINT64_C(0x9e3779b97f4a7c15);
	return digest ^ digest >> 32;
}

/* Reading what the program is changing or has freed is the point, so sanitizers look away. */
__attribute__((no_sanitize("address", "thread"))) static void
add_to_digest(struct vb_digest *digest, const char *bytes, size_t length)
{
	typedef uint64_t __attribute__((aligned(1), may_alias)) word;
	uint64_t lanes[4] = { digest->last_byte };

	digest->last_byte = (uint8_t)bytes[--length];
	for (; length >= sizeof(lanes); length -= sizeof(lanes), bytes += sizeof(lanes)) {
		for (size_t i = 0; i < VB_COUNT(lanes); i++)
			lanes[i] = step(lanes[i], ((const word *)bytes)[i]);
	}
	for (size_t i = 0; i < length; i++)
		lanes[i % 4] = step(lanes[i % 4], (unsigned char)bytes[i]);
	for (size_t i = 0; i < VB_COUNT(lanes); i++)
		digest->body = step(digest->body, lanes[i]);
	/* A buffer need not be initialised for us to see whether it changes. */
	vb_valgrind_define((uintptr_t)digest, sizeof(*digest));
}

VB_COLD static void find_unmapped(struct vb_finding *finding, const char *verb,
				  const struct ibv_sge *range, const struct vb_region *region,
				  uintptr_t address)
{
	bool is_ours = region->owner == vb_self;
	struct vb_stack stack;

	if (vb_find(finding, VB_ERROR, "unmapped-memory", "MR",
		    "%s: %u bytes at 0x%" PRIx64 " under key 0x%x were unmapped%s while registered;"
		    " a card would use the old pages, not what is there now",
		    verb, range->length, (uint64_t)range->addr, range->lkey,
		    is_ours ? "" : " by the peer") &&
	    is_ours && vb_unmap_find(address, range->length, &stack))
		vb_finding_relate(finding, "unmapped", &stack);
}

/* The bytes behind a key, if they are pinned host memory that is still in place. Or NULL. */
static const struct vb_region *examine(struct vb_finding *finding, const char *verb,
				       const struct vb_arena *arena,
				       const struct vb_key_record *key, const struct ibv_sge *range,
				       uint64_t *offset)
{
	if (key->backing != VB_BACKING_REGION || (key->access & IBV_ACCESS_ON_DEMAND) ||
	    !vb_key_covers(key, range->addr, range->length))
		return NULL;

	const struct vb_region *region = vb_arena_at(arena, key->memory);

	*offset = range->addr - key->iova + key->offset;

	uintptr_t address = region->address + *offset;

	if ((address < region->gone_end && address + range->length > region->gone_start) ||
	    (region->owner == vb_self && !is_mapped(region, address, range->length))) {
		find_unmapped(finding, verb, range, region, address);
		return NULL;
	}
	return region;
}

VB_COLD static void find_deregistered(struct vb_finding *finding, const char *verb, uint32_t lkey)
{
	const struct vb_tracked *gone = NULL;

	for (const struct vb_tracked *each = vb_tracked_newest(); each; each = each->older) {
		if (each->kind != VB_TRACKED_MR || each->number != lkey)
			continue;
		if (each->is_alive)
			return;
		gone = each;
	}
	if (gone)
		vb_find_destroyed(finding, verb, "the lkey of a", gone);
}

bool vb_buffer_inspect(struct vb_finding *finding, const char *verb, bool is_posting,
		       struct ibv_context *context, const struct ibv_sge *sge,
		       struct vb_digest *digest)
{
	struct vb_guard *guard = vb_guard_get();

	if (!guard || !sge->length)
		return !sge->length;

	const struct vb_arena *arena = vb_arena_of(context);
	const struct vb_key_record *key = vb_key_find(guard, arena, sge->lkey);
	uint64_t offset = 0;
	const struct vb_region *region =
		key ? examine(finding, verb, arena, key, sge, &offset) : NULL;
	bool is_readable = region && region->direct_for == vb_self;

	if (is_readable && digest)
		add_to_digest(digest, (const char *)(uintptr_t)(region->address + offset),
			      sge->length);
	vb_guard_drop_all(guard);
	if (!key && is_posting)
		find_deregistered(finding, verb, sge->lkey);
	return is_readable;
}

void vb_buffer_inspect_remote(struct vb_finding *finding, const char *verb,
			      const struct ibv_sge *range)
{
	struct vb_guard *guard = vb_guard_get();
	struct vb_arena *arena = NULL;
	uint64_t offset;

	if (!guard || !range->length || !range->lkey)
		return;

	const struct vb_key_record *key =
		vb_number_find(guard, VB_TABLE_KEY, vb_key_number(range->lkey), &arena);

	if (key && key->key == range->lkey)
		examine(finding, verb, arena, key, range, &offset);
	vb_guard_drop_all(guard);
}
