/* What the kernel says is mapped where. Nothing here allocates. */
#pragma once

#include <limits.h>

#include "memory/system.h"

#define VB_ALL_ADDRESSES ((struct vb_range){ 0, UINT64_MAX })
#define VB_IO_URING_NAME "anon_inode:[io_uring]"

enum vb_mapping_kind {
	VB_MAPPING_ANONYMOUS,
	VB_MAPPING_POOLED,  /* anonymous to the program, but now shared pages of our pool */
	VB_MAPPING_REMNANT, /* once pooled; now a private mapping of a hole in a pool */
	VB_MAPPING_FILE,    /* also shared anonymous memory, SysV segments and hugetlb */
	VB_MAPPING_SPECIAL, /* the main stack, and whatever else has a name */
};

struct vb_mapping {
	struct vb_range range; /* cut to the range that is being walked */
	struct vb_range whole;
	uint64_t position; /* of `range.start` in the file */
	uint64_t file;	   /* a hash of its device and inode */
	int protection;
	bool shared;
	bool io_ring; /* of Linux AIO or of io_uring */
	enum vb_mapping_kind kind;
};

struct vb_mapping_walk {
	struct vb_range left;
	int fd;
	bool as_text, only_shared;
	size_t used, filled;
	char text[PATH_MAX + 256];
};

/* Opens or closes the descriptor that walks of this process use. */
void vb_mappings_open(void);
void vb_mappings_close(void);

/* Whether the mappings could be read when the device was opened. */
bool vb_mappings_known(void);

/* Whether they can be now. If not, a walk finds nothing. */
bool vb_mappings_readable(void);

/* Without a descriptor of its own, a walk opens one. This closes it. */
void vb_mappings_end_walks(void);

/* Whether a walk costs only what it visits. Before Linux 6.11 it reads all that lies below. */
bool vb_mappings_quick(void);

/* One walk at a time, under the registry's lock. It may replace the mapping that it stands on. */
void vb_mappings_walk(struct vb_mapping_walk *walk, struct vb_range range);

/* The same for all the shared mappings, which is quicker. */
void vb_mappings_walk_shared(struct vb_mapping_walk *walk);

/* With a descriptor of some process's `maps`. */
void vb_mappings_walk_file(struct vb_mapping_walk *walk, int fd, struct vb_range range);

bool vb_mappings_next(struct vb_mapping_walk *walk, struct vb_mapping *mapping);

/* The mapping at `range.start`, if there is one. */
bool vb_mapping_at(struct vb_range range, struct vb_mapping *mapping);

/* Lasting advice, which a new mapping would lose. */
enum {
	VB_ADVICE_DONTFORK = 1,
	VB_ADVICE_DONTDUMP = 2,
	VB_ADVICE_WIPEONFORK = 4,
};

/* Reading advice is slow, so it is done only once the program has given some. */
void vb_mappings_expect_advice(void);

/* The advice on any part of the range. May be called during a walk. */
unsigned vb_mappings_advice(struct vb_range range);
