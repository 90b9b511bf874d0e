/* What is done to any of a fabric's files: listing, locking and giving storage. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Visits the names that start with `prefix` until a visit returns true, and says if one did. */
bool vb_directory_find(int directory_fd, const char *prefix,
		       bool (*visit)(int directory_fd, const char *name));

/* Gives part of a file storage, so that its mapping raises no SIGBUS. Returns an errno value. */
int vb_file_reserve(int fd, uint64_t offset, uint64_t size);

/* The same, for a verb that can only return ENOMEM: a full file system gets a line. */
int vb_file_reserve_or_explain(int fd, uint64_t offset, uint64_t size);

/* A lock that follows the descriptor through dup, fork and SCM_RIGHTS, until the last close. */
bool vb_file_hold(int fd);
bool vb_file_is_held(int directory_fd, const char *name);

/* Takes a lock of that kind on one byte, without waiting. `type` is F_RDLCK or F_WRLCK. */
bool vb_file_try_lock(int fd, int byte, short type);

/* Whether another open file has a lock on the byte that stands in the way of one of `type`. */
bool vb_file_is_locked(int fd, int byte, short type);
