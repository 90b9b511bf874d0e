/*
 * What the shim calls before the program changes its descriptors or its identity. All keep errno.
 */
#pragma once

#include "base/compiler.h"
#include "base/descriptor.h"

/* For librdmacm too. A process has one table of kept descriptors, in libibverbs. */
VB_EXPORT extern const struct vb_descriptor_services {
	struct vb_descriptor (*keep)(int fd);
	int (*number)(struct vb_descriptor kept);
	void (*close)(struct vb_descriptor *kept);
	bool (*is_kept)(int fd);
	int (*next_kept)(unsigned first);
	struct vb_file_id (*file_id_of)(int fd);
	bool (*names_file)(int fd, struct vb_file_id id);
} verbena_descriptors;

/*
 * Keeps the service thread, of which the program does not know, from using any descriptor until
 * verbena_resume_service() is called with the result.
 */
VB_EXPORT bool verbena_pause_service(void);
VB_EXPORT void verbena_resume_service(bool paused);

/* The program is about to put a descriptor of its own at a number that we keep. */
VB_EXPORT void verbena_vacate_descriptor(int fd);

VB_EXPORT void verbena_before_changing_user(void);
VB_EXPORT void verbena_before_changing_root(void);
