/*
 * opendir() and readdir() for directories that have entries of ours. The program gets a real
 * stream: on the host's directory, whose entries ours follow, or on the stand-in for one of ours.
 */
#include "shim/listings.h"

#include <dirent.h>

#include "shim/intercept.h"

/* libc's names are reserved, and a macro cannot bracket a parameter list.
 * NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses)
 * NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

_Static_assert(sizeof(struct dirent) == sizeof(struct dirent64), "one entry serves both calls");

VB_DEFINE_NEXT(fdopendir)
VB_DEFINE_NEXT(readdir)
VB_DEFINE_NEXT(readdir64)
VB_DEFINE_NEXT(rewinddir)
VB_DEFINE_NEXT(seekdir)
VB_DEFINE_NEXT(telldir)
VB_DEFINE_NEXT(closedir)

enum {
	MAX_LISTINGS = 256,
	DOTS = 2
};

static DIR *_Atomic streams[MAX_LISTINGS]; /* NULL if the slot is free */

static struct listing {
	vb_inode inode;
	bool is_hosts;
	unsigned own_entries; /* that have been read */
	long position;	      /* the same, with the host's */
	struct dirent entry;
} listings[MAX_LISTINGS];

/* Nearly always 0, and then other streams cost one load. */
static atomic_uint open_listings;

static struct listing *listing_of(const DIR *stream)
{
	/* libc's closedir() takes NULL, whatever its declaration says. */
	__asm__("" : "+r"(stream));
	for (unsigned i = 0; stream && open_listings && i < MAX_LISTINGS; i++) {
		if (streams[i] == stream)
			return &listings[i];
	}
	return NULL;
}

/* Takes a slot, for the stream that the caller is about to make. */
static struct listing *begin_listing(vb_inode inode)
{
	for (unsigned i = 0; i < MAX_LISTINGS; i++) {
		DIR *none = NULL;

		if (atomic_compare_exchange_strong(&streams[i], &none, (DIR *)&listings[i])) {
			listings[i] = (struct listing){ .inode = inode,
							.is_hosts = verbena_sysfs_type(inode) ==
								    VB_FILE_HOSTS };
			open_listings++;
			return &listings[i];
		}
	}
	errno = EMFILE;
	return NULL;
}

/* With NULL, frees the slot. */
static DIR *set_stream(const struct listing *listing, DIR *stream)
{
	streams[listing - listings] = stream;
	if (!stream)
		open_listings--;
	return stream;
}

VB_EXPORT DIR *fdopendir(int fd)
{
	vb_inode inode = vb_may_be_stand_in(fd) ? vb_stand_in_at(fd) : 0;

	if (!inode)
		inode = vb_host_directory_at(fd, "");
	if (!inode)
		return next_fdopendir()(fd);

	struct listing *listing = begin_listing(inode);

	return listing ? set_stream(listing, next_fdopendir()(fd)) : NULL;
}

bool vb_listing_may_be_ours(int at, const char *path)
{
	static const char *const last_names[] = { "dev", "class", "devices", ".", ".." };
	size_t end = strlen(path);

	while (end && path[end - 1] == '/')
		end--;
	for (size_t i = 0; i < VB_COUNT(last_names); i++) {
		size_t length = strlen(last_names[i]);

		if (end >= length && !memcmp(path + end - length, last_names[i], length))
			return true;
	}
	return vb_path_may_be_ours(at, path);
}

VB_REAL_FUNCTION(DIR *, opendir, (const char *path), (path))

VB_EXPORT DIR *opendir(const char *path)
{
	if (!vb_listing_may_be_ours(AT_FDCWD, path))
		return real_opendir(path);

	int fd = open(path, O_RDONLY | O_DIRECTORY | O_NONBLOCK | O_CLOEXEC);
	DIR *stream = fd < 0 ? NULL : fdopendir(fd);

	if (fd >= 0 && !stream)
		close(fd);
	return stream;
}

/* The host's entries that have our names are those of its real cards, and are left out. */
static struct dirent *next_of_host(const struct listing *listing, DIR *stream)
{
	struct dirent *entry;

	while ((entry = next_readdir()(stream)) && vb_path_has_our_name(entry->d_name) &&
	       verbena_sysfs_find(listing->inode, entry->d_name, strlen(entry->d_name)))
		;
	return entry;
}

static struct dirent *next_of_ours(struct listing *listing)
{
	unsigned position = listing->own_entries + (listing->is_hosts ? DOTS : 0);
	struct dirent *entry = &listing->entry;
	int before = errno;
	struct stat status;
	vb_inode inode;

	if (position < DOTS) {
		inode = position ? verbena_sysfs_parent(listing->inode) : listing->inode;
		stpcpy(entry->d_name, position ? ".." : ".");
	} else {
		inode = verbena_sysfs_child(listing->inode, position - DOTS, entry->d_name);
	}
	errno = before;
	if (!inode)
		return NULL;
	verbena_sysfs_stat(inode, &status);
	listing->own_entries++;
	entry->d_ino = status.st_ino;
	entry->d_off = listing->position + 1;
	entry->d_reclen = sizeof(*entry);
	entry->d_type = IFTODT(status.st_mode);
	return entry;
}

static void *advance(struct listing *listing, DIR *stream)
{
	struct dirent *entry =
		listing->is_hosts && !listing->own_entries ? next_of_host(listing, stream) : NULL;

	if (!entry)
		entry = next_of_ours(listing);
	listing->position += entry != NULL;
	return entry;
}

VB_EXPORT struct dirent *readdir(DIR *stream)
{
	struct listing *listing = listing_of(stream);

	return listing ? advance(listing, stream) : next_readdir()(stream);
}

VB_EXPORT struct dirent64 *readdir64(DIR *stream)
{
	struct listing *listing = listing_of(stream);

	return listing ? advance(listing, stream) : next_readdir64()(stream);
}

#define READ_INTO(name, record)                                                                  \
	VB_REAL_FUNCTION(int, name, (DIR * stream, struct record * to, struct record * *result), \
			 (stream, to, result))                                                   \
	VB_EXPORT int name(DIR *stream, struct record *to, struct record **result)               \
	{                                                                                        \
		struct listing *listing = listing_of(stream);                                    \
                                                                                                 \
		if (!listing)                                                                    \
			return real_##name(stream, to, result);                                  \
                                                                                                 \
		const struct dirent *entry = advance(listing, stream);                           \
                                                                                                 \
		*result = entry ? memcpy(to, entry, vb_dirent_size(entry)) : NULL;               \
		return 0;                                                                        \
	}

READ_INTO(readdir_r, dirent)
READ_INTO(readdir64_r, dirent64)

static void go_to(struct listing *listing, DIR *stream, long position)
{
	next_rewinddir()(stream);
	listing->own_entries = 0;
	listing->position = 0;
	while (listing->position < position && advance(listing, stream))
		;
}

VB_EXPORT void rewinddir(DIR *stream)
{
	struct listing *listing = listing_of(stream);

	if (listing)
		go_to(listing, stream, 0);
	else
		next_rewinddir()(stream);
}

VB_EXPORT void seekdir(DIR *stream, long position)
{
	struct listing *listing = listing_of(stream);

	if (listing)
		go_to(listing, stream, position);
	else
		next_seekdir()(stream, position);
}

VB_EXPORT long telldir(DIR *stream)
{
	const struct listing *listing = listing_of(stream);

	return listing ? listing->position : next_telldir()(stream);
}

VB_EXPORT int closedir(DIR *stream)
{
	const struct listing *listing = listing_of(stream);

	if (listing)
		set_stream(listing, NULL);
	return next_closedir()(stream);
}

/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
 * NOLINTEND(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses) */
