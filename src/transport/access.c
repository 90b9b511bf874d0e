/* Copies between lists of spans, and says which side a fault was on. */
#include "transport/access.h"

static struct vb_span slice(const struct vb_span *span, uint32_t start, uint32_t length)
{
	return (struct vb_span){ span->bytes ? span->bytes + start : NULL, span->region,
				 span->offset + start, length };
}

void vb_spans_add_rest(struct vb_spans *spans, const struct vb_span *from, uint32_t skipped,
		       uint32_t length)
{
	for (uint32_t at = 0; at < length; at += from++->length) {
		uint32_t start = skipped > at ? skipped - at : 0;

		if (start < from->length)
			spans->items[spans->count++] = slice(from, start, from->length - start);
	}
}

static bool is_nothing(const struct vb_span *span)
{
	return !span->bytes && !span->region;
}

/* May shorten both spans. */
static int copy_piece(struct vb_span *to, struct vb_span *from)
{
	static const char zeros[4096];

	if (is_nothing(to))
		return 0;
	if (is_nothing(from)) {
		from->bytes = (char *)zeros;
		to->length = from->length = VB_MIN(from->length, (uint32_t)sizeof(zeros));
	}
	return vb_span_copy(to, from);
}

static bool owner_is_dead(const struct vb_span *span)
{
	return !span->bytes && span->region && !vb_process_alive(span->region->owner);
}

int vb_spans_blame(int result, const struct vb_span *to, const struct vb_span *from)
{
	if (result != ESRCH)
		return result;
	/* A dying process loses its memory a moment before it is marked dead. */
	return owner_is_dead(to) ? VB_FAULT_TO : owner_is_dead(from) ? VB_FAULT_FROM : EAGAIN;
}

int vb_spans_copy_part(const struct vb_span *to, uint32_t to_done, const struct vb_span *from,
		       uint32_t from_done, uint32_t length)
{
	while (length) {
		for (; to_done >= to->length; to++)
			to_done -= to->length;
		for (; from_done >= from->length; from++)
			from_done -= from->length;

		uint32_t step = VB_MIN(to->length - to_done, from->length - from_done);

		step = VB_MIN(step, length);

		struct vb_span target = slice(to, to_done, step);
		struct vb_span source = slice(from, from_done, step);
		int result = copy_piece(&target, &source);

		if (result)
			return vb_spans_blame(result, &target, &source);
		step = target.length;
		length -= step;
		to_done += step;
		from_done += step;
	}
	return 0;
}
