/* An interval tree, which finds the registered regions that overlap a range. */
#include "memory/intervals.h"

#include "base/random.h"

/* Recursion is as deep as the treap, which is logarithmic. NOLINTBEGIN(misc-no-recursion) */

static bool comes_after(uint64_t start, uint64_t tag, const struct vb_interval *other)
{
	return start != other->range.start ? start > other->range.start : tag > other->tag;
}

static struct vb_interval *refresh(struct vb_interval *node)
{
	node->last_end = node->range.end;
	for (int side = 0; side < 2; side++) {
		if (node->child[side])
			node->last_end = VB_MAX(node->last_end, node->child[side]->last_end);
	}
	return node;
}

static bool outranks(const struct vb_interval *a, const struct vb_interval *b)
{
	return vb_mix(a->tag) > vb_mix(b->tag);
}

void vb_intervals_add(struct vb_interval **root, struct vb_interval *interval)
{
	struct vb_interval *node = *root;

	if (!node) {
		interval->child[0] = interval->child[1] = NULL;
		*root = refresh(interval);
		return;
	}

	bool side = comes_after(interval->range.start, interval->tag, node);

	vb_intervals_add(&node->child[side], interval);

	struct vb_interval *below = node->child[side];

	if (outranks(below, node)) {
		node->child[side] = below->child[!side];
		below->child[!side] = refresh(node);
		node = below;
	}
	*root = refresh(node);
}

static struct vb_interval *join(struct vb_interval *low, struct vb_interval *high)
{
	if (!low || !high)
		return low ? low : high;
	if (outranks(low, high)) {
		low->child[1] = join(low->child[1], high);
		return refresh(low);
	}
	high->child[0] = join(low, high->child[0]);
	return refresh(high);
}

void vb_intervals_remove(struct vb_interval **root, struct vb_interval *interval)
{
	struct vb_interval *node = *root;

	if (node == interval) {
		*root = join(node->child[0], node->child[1]);
		return;
	}
	vb_intervals_remove(&node->child[comes_after(interval->range.start, interval->tag, node)],
			    interval);
	refresh(node);
}

struct vb_interval *vb_intervals_find(struct vb_interval *root, uint64_t start, uint64_t tag)
{
	while (root && (root->range.start != start || root->tag != tag))
		root = root->child[comes_after(start, tag, root)];
	return root;
}

struct vb_interval *vb_intervals_next(struct vb_interval *root, struct vb_range range,
				      const struct vb_interval *previous)
{
	for (; root && root->last_end > range.start; root = root->child[1]) {
		if (previous && !comes_after(root->range.start, root->tag, previous))
			continue;

		struct vb_interval *earlier = vb_intervals_next(root->child[0], range, previous);

		if (earlier || root->range.start >= range.end)
			return earlier;
		if (vb_range_size(vb_range_common(root->range, range)))
			return root;
	}
	return NULL;
}

/* NOLINTEND(misc-no-recursion) */

struct vb_range vb_intervals_gap(struct vb_interval *root, struct vb_range range)
{
	while (vb_range_size(range)) {
		struct vb_interval *first = vb_intervals_next(root, range, NULL);

		if (!first)
			break;
		if (first->range.start > range.start)
			return (struct vb_range){ range.start, first->range.start };
		range.start = first->range.end;
	}
	return range;
}
