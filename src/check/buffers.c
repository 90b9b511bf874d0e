/* Finds out whether the buffers of a request are still mapped, and digests their bytes. */
#include "check/buffers.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/random.h"
#include "check/registrations.h"
#include "check/unmaps.h"
#include "devtools/valgrind.h"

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

bool vb_kernel_has_pages(uintptr_t start, size_t length)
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
	return start && start < end && vb_kernel_has_pages(start, end - start) ? start : end;
}

void vb_buffers_start(void)
{
	page_size = (uintptr_t)sysconf(_SC_PAGESIZE);
	heap_start = find_heap_start();
}

/* free() unmaps behind the shim's back, so only the kernel knows. The heap needs no asking. */
static bool is_mapped(const struct vb_key_bytes *bytes, size_t length)
{
	uintptr_t start = bytes->address;

	if (start >= heap_start && start + length <= (uintptr_t)sbrk(0))
		return true;

	struct answer *answer = &answers[vb_mix(bytes->region_address) % VB_COUNT(answers)];
	uint64_t now = vb_now();

	if (answer->address != bytes->region_address || answer->length != bytes->region_length)
		*answer = (struct answer){ .address = bytes->region_address,
					   .length = bytes->region_length };
	if (now < answer->until)
		return true;
	if (!vb_kernel_has_pages(bytes->region_address, bytes->region_length))
		return vb_kernel_has_pages(start, length);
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
	uint64_t lanes[4] = { digest->last_byte }, last_word = 0;

	digest->last_byte = (uint8_t)bytes[--length];
	for (; length >= sizeof(lanes); length -= sizeof(lanes), bytes += sizeof(lanes)) {
		for (size_t i = 0; i < VB_COUNT(lanes); i++)
			lanes[i] = step(lanes[i], ((const word *)bytes)[i]);
	}
	for (; length >= sizeof(word); length -= sizeof(word), bytes += sizeof(word))
		lanes[0] = step(lanes[0], *(const word *)bytes);
	while (length--)
		last_word = last_word << CHAR_BIT | (unsigned char)bytes[length];
	lanes[1] = step(lanes[1], last_word);
	for (size_t i = 0; i < VB_COUNT(lanes); i++)
		digest->body = step(digest->body, lanes[i]);
	/* A buffer need not be initialised for us to see whether it changes. */
	vb_valgrind_define((uintptr_t)digest, sizeof(*digest));
}

/* For memory that may be protected, or a GPU's: the kernel refuses where a load would crash. */
static bool copy_to_digest(struct vb_digest *digest, uintptr_t address, size_t length)
{
	static char copy[16384]; /* under vb_check_lock */
	int saved_errno = errno;

	while (length) {
		size_t part = VB_MIN(length, sizeof(copy));
		const struct iovec to = { copy, part }, from = { (void *)address, part };

		if (process_vm_readv(getpid(), &to, 1, &from, 1, 0) != (ssize_t)part)
			break;
		add_to_digest(digest, copy, part);
		address += part;
		length -= part;
	}
	errno = saved_errno;
	return !length;
}

struct inspection {
	struct vb_finding *finding;
	const char *verb;
	const struct ibv_sge *range;
	struct vb_digest *digest;
	bool is_mapped, is_readable;
};

VB_COLD static void find_unmapped(const struct inspection *inspection,
				  const struct vb_key_bytes *bytes)
{
	const struct ibv_sge *range = inspection->range;
	struct vb_stack stack;

	if (vb_find(inspection->finding, VB_ERROR, "unmapped-memory", "MR",
		    "%s: %u bytes at 0x%" PRIx64 " under key 0x%x were unmapped%s while registered;"
		    " a card would use the old pages, not what is there now",
		    inspection->verb, range->length, (uint64_t)range->addr, range->lkey,
		    bytes->is_ours ? "" : " by the peer") &&
	    bytes->is_ours && vb_unmap_find(bytes->address, range->length, &stack))
		vb_finding_relate(inspection->finding, "unmapped", &stack);
}

static void examine(const struct vb_key_bytes *bytes, void *argument)
{
	struct inspection *inspection = argument;
	uint32_t length = inspection->range->length;

	if (bytes->was_unmapped ||
	    (bytes->is_ours && (vb_registration_has_lost(inspection->range->lkey, bytes, length) ||
				!is_mapped(bytes, length)))) {
		find_unmapped(inspection, bytes);
		return;
	}
	inspection->is_mapped = true;
	inspection->is_readable = bytes->is_readable;
	if (bytes->is_readable && inspection->digest)
		add_to_digest(inspection->digest, (const char *)bytes->address, length);
}

void vb_find_deregistered(struct vb_finding *finding, const char *verb,
			  const struct ibv_context *context, uint32_t lkey)
{
	const struct vb_tracked *gone = NULL;

	for (const struct vb_tracked *each = vb_tracked_newest(); each; each = each->older) {
		if (each->kind != VB_TRACKED_MR || each->number != lkey ||
		    each->device != context->device)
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
	const struct vb_insight *insight = vb_insight_of(context);
	struct inspection inspection = { finding, verb, sge, digest, false, false };
	struct vb_key_bytes bytes;

	if (!sge->length)
		return true;
	if (insight->visit_key) {
		if (!insight->visit_key(context, sge, false, examine, &inspection) && is_posting)
			vb_find_deregistered(finding, verb, context, sge->lkey);
		return inspection.is_readable;
	}
	if (vb_registration_find(context, sge, &bytes))
		examine(&bytes, &inspection);
	return inspection.is_mapped && digest && copy_to_digest(digest, bytes.address, sge->length);
}

void vb_buffer_inspect_remote(struct vb_finding *finding, const char *verb,
			      struct ibv_context *context, const struct ibv_sge *range)
{
	const struct vb_insight *insight = vb_insight_of(context);
	struct inspection inspection = { .finding = finding, .verb = verb, .range = range };

	if (range->length && insight->visit_key)
		insight->visit_key(context, range, true, examine, &inspection);
}
