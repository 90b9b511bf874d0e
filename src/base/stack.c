/* Takes call stacks, and names their frames. */
#include "base/stack.h"

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/compiler.h"

enum {
	MOST_OWN_FRAMES = 12
};

static uintptr_t own_start, own_end;

static bool is_own(const void *address)
{
	return (uintptr_t)address >= own_start && (uintptr_t)address < own_end;
}

static int find_own_code(struct dl_phdr_info *module, size_t size VB_UNUSED, void *data VB_UNUSED)
{
	for (int i = 0; i < module->dlpi_phnum; i++) {
		uintptr_t start = module->dlpi_addr + module->dlpi_phdr[i].p_vaddr;

		if (module->dlpi_phdr[i].p_type == PT_LOAD &&
		    (uintptr_t)find_own_code - start < module->dlpi_phdr[i].p_memsz) {
			own_start = start;
			own_end = start + module->dlpi_phdr[i].p_memsz;
			return 1;
		}
	}
	return 0;
}

void vb_stack_prepare(void)
{
	void *frame;

	backtrace(&frame, 1);
	dl_iterate_phdr(find_own_code, NULL);
}

void vb_stack_capture(struct vb_stack *stack)
{
	int saved_errno = errno;
	void *frames[MOST_OWN_FRAMES + VB_STACK_DEPTH];
	int count = backtrace(frames, (int)VB_COUNT(frames));
	int first = 0;

	/* A sanitizer's backtrace() puts a frame of its own before ours. */
	while (first < count && !is_own(frames[first]))
		first++;
	while (first < count && is_own(frames[first]))
		first++;
	for (int i = 0; i < VB_STACK_DEPTH; i++)
		stack->frames[i] = first + i < count ? frames[first + i] : NULL;
	errno = saved_errno;
}

unsigned vb_stack_depth(const struct vb_stack *stack)
{
	unsigned depth = 0;

	while (depth < VB_STACK_DEPTH && stack->frames[depth])
		depth++;
	return depth;
}

bool vb_stack_starts_in(const struct vb_stack *stack, const char *text)
{
	Dl_info info;

	return dladdr(stack->frames[0], &info) && strstr(basename(info.dli_fname), text);
}

void vb_frame_describe(const void *return_address, struct vb_frame *frame)
{
	static const char program[] = "/proc/self/exe";
	const char *call = (const char *)return_address - 1;
	struct link_map *module;
	Dl_info info;

	*frame = (struct vb_frame){ .offset = (uintptr_t)call };
	if (!dladdr1(call, &info, (void **)&module, RTLD_DL_LINKMAP))
		return;
	frame->offset -= module->l_addr;
	if (*module->l_name || readlink(program, frame->module, sizeof(frame->module) - 1) < 0)
		snprintf(frame->module, sizeof(frame->module), "%s", info.dli_fname);
	if (info.dli_sname)
		snprintf(frame->function, sizeof(frame->function), "%s", info.dli_sname);
}
