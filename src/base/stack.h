/* Call stacks: cheap to take, and named only when one is reported. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
	VB_STACK_DEPTH = 20
};

/* Return addresses, innermost first, with NULL after the last if there is room. */
struct vb_stack {
	void *frames[VB_STACK_DEPTH];
};

struct vb_frame {
	char function[256]; /* empty if unknown */
	char module[512];   /* empty if it has been unloaded */
	uintptr_t offset;   /* of the call, as addr2line wants it */
};

/* Loads the unwinder, which must not happen inside an allocator. */
void vb_stack_prepare(void);

/* Starts at whoever called this library. Keeps errno. */
void vb_stack_capture(struct vb_stack *stack);

unsigned vb_stack_depth(const struct vb_stack *stack);

/* Whether the innermost frame is in a file whose name contains `text`. */
bool vb_stack_starts_in(const struct vb_stack *stack, const char *text);

void vb_frame_describe(const void *return_address, struct vb_frame *frame);
