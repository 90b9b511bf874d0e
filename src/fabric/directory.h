/* A fabric on disk: finding its directory, joining its users, and removing it after the last. */
#pragma once

#include "fabric/settings.h"

#define VB_FABRIC_FILE "vb-fabric"
#define VB_ARENA_FILE_PREFIX "vb-context-"
#define VB_PROCESS_FILE_PREFIX "vb-process-"

enum {
	VB_FILE_NAME_MAX = 64
};

struct vb_directory {
	int fd;
	int lock_fd;	   /* its shared lock on the fabric file marks a user */
	bool in_own_place; /* its parent is of our making, and holds only fabrics */
	char path[PATH_MAX];
};

/* Creates the fabric if need be; one that its last users abandoned starts afresh. */
bool vb_directory_join(struct vb_directory *directory, const struct vb_settings *settings,
		       struct vb_error *error);

/* Removes the fabric if nobody else uses it. `fd` stays open, for the caller to close. */
void vb_directory_leave(struct vb_directory *directory);

/* Whether the fabric can be used. Also clears away the user's abandoned fabrics. */
bool vb_directory_probe(const struct vb_settings *settings, struct vb_error *error);

/* Visits the names that start with `prefix` until a visit returns true, and says if one did. */
bool vb_directory_find(int directory_fd, const char *prefix,
		       bool (*visit)(int directory_fd, const char *name));

/* Gives part of a file storage, so that its mapping raises no SIGBUS. Returns an errno value. */
int vb_file_reserve(int fd, uint64_t offset, uint64_t size);

/* A lock that follows the descriptor through dup, fork and SCM_RIGHTS, until the last close. */
bool vb_file_hold(int fd);
bool vb_file_is_held(int directory_fd, const char *name);
