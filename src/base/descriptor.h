/*
 * Descriptors that we keep open in someone else's process. The program does not know of them, and
 * may close them all and give their numbers to files of its own. So they get high numbers, the shim
 * steps over them when the program closes descriptors, and each use first checks that the number
 * still names the same file.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A handle, which may be copied. Zeroed, it is none. */
struct vb_descriptor {
	unsigned slot;
};

/* Takes over `fd`, which may be the -1 of a failed call. On failure it is none, with errno set. */
struct vb_descriptor vb_descriptor_keep(int fd);

/* The same for a descriptor that has to stay at its number and survive exec. */
struct vb_descriptor vb_descriptor_keep_in_place(int fd);

static inline bool vb_descriptor_is_set(struct vb_descriptor kept)
{
	return kept.slot;
}

/* The number, for one system call or a few. -1 and EBADF if it is none, or no longer ours. */
int vb_descriptor_number(struct vb_descriptor kept);

/* Closes it if it is still ours, and makes the handle none. Keeps errno. */
void vb_descriptor_close(struct vb_descriptor *kept);

/* Whether a number is one that we keep. This and the next are safe in a signal handler. */
bool vb_descriptor_is_kept(int fd);

/* The least such number that is at least `first`, or -1. */
int vb_descriptor_next_kept(unsigned first);

/* Moves a kept descriptor to another number, because the program wants this one. */
void vb_descriptor_vacate(int fd);

/* Which file a descriptor names, for those that we hand to the program and later close for it. */
struct vb_file_id {
	uint64_t device, inode;
};

/* Zero if the descriptor is not open. */
struct vb_file_id vb_file_id_of(int fd);

/* If not, errno is EBADF. */
bool vb_names_file(int fd, struct vb_file_id id);

/* Closes the descriptor, unless the program has closed it already. Keeps errno. */
void vb_close_if_same(int fd, struct vb_file_id id);

/*
 * Runs `task` in a short-lived thread that has its own working directory and its own copy of the
 * descriptor table, with a few numbers free even at the limit. What it maps stays mapped, and what
 * it opens is closed afterwards. It shares the caller's thread-local data, errno included, and
 * must not allocate. False if no thread could be made.
 */
bool vb_run_aside(void (*task)(void *argument), void *argument);
