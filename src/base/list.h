/* An intrusive, circular, doubly linked list. */
#pragma once

#include <stdbool.h>

#include "base/compiler.h"

/* Both a list's head and a node. A zeroed node is on no list. */
struct vb_list {
	struct vb_list *next, *previous;
};

#define VB_LIST_INIT(head)       \
	{                        \
		&(head), &(head) \
	}

/* The body may remove `node`, and no other. */
#define vb_list_for_each(node, head)                                               \
	for (struct vb_list * (node) = (head)->next, *node##_after = (node)->next; \
	     (node) != (head); (node) = node##_after, node##_after = (node)->next)

static inline void vb_list_init(struct vb_list *head)
{
	head->next = head->previous = head;
}

static inline bool vb_list_empty(const struct vb_list *head)
{
	return head->next == head;
}

static inline bool vb_list_linked(const struct vb_list *node)
{
	return node->next != NULL;
}

/* Inserts `node` before `place`: at the tail, if `place` is the head. */
static inline void vb_list_append(struct vb_list *place, struct vb_list *node)
{
	node->next = place;
	node->previous = place->previous;
	place->previous->next = node;
	place->previous = node;
}

static inline void vb_list_remove(struct vb_list *node)
{
	node->previous->next = node->next;
	node->next->previous = node->previous;
	node->next = node->previous = NULL;
}

/* Removes and returns the first node, or NULL. */
static inline struct vb_list *vb_list_take(struct vb_list *head)
{
	struct vb_list *node = head->next;

	if (node == head)
		return NULL;
	head->next = node->next;
	node->next->previous = head;
	node->next = node->previous = NULL;
	return node;
}
