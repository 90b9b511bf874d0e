/* A fabric on disk: finding its directory, joining its users, and removing it after the last. */
#pragma once

#include "base/descriptor.h"
#include "fabric/files.h"
#include "fabric/settings.h"

#define VB_FABRIC_FILE "vb-fabric"
#define VB_ARENA_FILE_PREFIX "vb-context-"
#define VB_PROCESS_FILE_PREFIX "vb-process-"
#define VB_CLUSTER_FILE_PREFIX "vb-cluster-"

enum {
	VB_FILE_NAME_MAX = 64
};

/*
 * Root can become another user, who could not enter a directory of mode 0700. So a fabric that root
 * makes keeps its files in an inner directory that is open to all, behind that closed one. A guest
 * is a process that was handed a descriptor of the inner one: see base/handover.h.
 */
struct vb_directory {
	struct vb_descriptor home;  /* the directory itself; none for a guest */
	struct vb_descriptor files; /* where contexts and processes have their files */
	struct vb_descriptor lock;  /* its shared lock on the fabric file marks a user */
	bool admits_guests;	    /* so every file is made for all to read and write */
	bool in_own_place;	    /* its parent is of our making, and holds only fabrics */
	char path[PATH_MAX];
};

/* Creates the fabric if need be; one that its last users abandoned starts afresh. */
bool vb_directory_join(struct vb_directory *directory, const struct vb_settings *settings,
		       struct vb_error *error);

/* Removes the fabric if nobody else uses it, and closes the descriptors. */
void vb_directory_leave(struct vb_directory *directory);

/* The same, but `files` stays open for the other threads of a process that is exiting. */
void vb_directory_resign(struct vb_directory *directory);

/* The name under which a fabric is handed over. */
struct vb_guest_key {
	char text[PATH_MAX + VB_MAX_FABRIC_NAME + 2];
};

struct vb_guest_key vb_guest_key_for(const struct vb_settings *settings);

/* A descriptor to hand over, which keeps the fabric from being removed. -1 on failure. */
int vb_directory_invite(const struct vb_settings *settings, struct vb_error *error);

/* Whether the fabric can be used. Also clears away the user's abandoned fabrics. */
bool vb_directory_probe(const struct vb_settings *settings, struct vb_error *error);
