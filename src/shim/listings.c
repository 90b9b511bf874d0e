/*
 * opendir() and readdir() for our devices' directories. The program gets a real stream, opened on a
 * stand-in directory, and we supply its entries.
 */
#include <dirent.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>

#include "shim/next.h"
#include "shim/tree.h"

/* libc's parameter names are reserved.
 * NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

_Static_assert(sizeof(struct dirent) == sizeof(struct dirent64), "one entry serves both calls");

VB_DEFINE_NEXT(opendir)
VB_DEFINE_NEXT(readdir)
VB_DEFINE_NEXT(readdir64)
VB_DEFINE_NEXT(rewinddir)
VB_DEFINE_NEXT(closedir)

enum {
	MAX_LISTINGS = 64
};

static struct listing {
	DIR *_Atomic stream; /* NULL if the slot is free */
	struct vb_node node;
	unsigned position;
	union {
		struct dirent entry;
		struct dirent64 entry64;
	};
} listings[MAX_LISTINGS];

/* Nearly always 0, and then other streams cost one load. */
static atomic_uint open_listings;

static struct listing *listing_of(const DIR *stream)
{
	for (unsigned i = 0; open_listings && i < MAX_LISTINGS; i++) {
		if (listings[i].stream == stream)
			return &listings[i];
	}
	return NULL;
}

static bool begin_listing(DIR *stream, const struct vb_node *node)
{
	for (struct listing *listing = listings; listing < listings + MAX_LISTINGS; listing++) {
		DIR *none = NULL;

		if (atomic_compare_exchange_strong(&listing->stream, &none, stream)) {
			listing->node = *node;
			listing->position = 0;
			open_listings++;
			return true;
		}
	}
	return false;
}

static bool advance(struct listing *listing)
{
	if (listing->position == listing->node.child_count)
		return false;

	const char *name = listing->node.children[listing->position++];

	listing->entry = (struct dirent){
		.d_ino = listing->position,
		.d_off = listing->position,
		.d_reclen = sizeof(listing->entry),
		.d_type = listing->node.holds_directories ? DT_DIR : DT_CHR,
	};
	snprintf(listing->entry.d_name, sizeof(listing->entry.d_name), "%s", name);
	return true;
}

VB_EXPORT DIR *opendir(const char *path)
{
	struct vb_node node;
	DIR *stream = next_opendir()(path);

	if (stream || errno != ENOENT || !vb_tree_find(path, &node))
		return stream;
	stream = next_opendir()(node.stand_in);
	if (!stream || begin_listing(stream, &node))
		return stream;
	closedir(stream);
	errno = EMFILE;
	return NULL;
}

VB_EXPORT struct dirent *readdir(DIR *stream)
{
	struct listing *listing = listing_of(stream);

	if (!listing)
		return next_readdir()(stream);
	return advance(listing) ? &listing->entry : NULL;
}

VB_EXPORT struct dirent64 *readdir64(DIR *stream)
{
	struct listing *listing = listing_of(stream);

	if (!listing)
		return next_readdir64()(stream);
	return advance(listing) ? &listing->entry64 : NULL;
}

VB_EXPORT void rewinddir(DIR *stream)
{
	struct listing *listing = listing_of(stream);

	if (listing)
		listing->position = 0;
	else
		next_rewinddir()(stream);
}

VB_EXPORT int closedir(DIR *stream)
{
	struct listing *listing = listing_of(stream);

	if (listing && atomic_exchange(&listing->stream, NULL))
		open_listings--;
	return next_closedir()(stream);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
