/*
 * fts and nftw() for a walk that starts among our files. libc's own read directories by calls that
 * the shim cannot see. Ours never change the working directory, as with FTS_NOCHDIR.
 */
#include <fts.h>
#include <ftw.h>
#include <search.h>
#include <stdlib.h>

#include "shim/intercept.h"
#include "shim/listings.h"

/* libc's names are reserved, and a macro cannot bracket a parameter list.
 * NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses)
 * NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

_Static_assert(sizeof(FTSENT) == sizeof(FTSENT64), "one entry serves both families");

/* In `fts_options`, beyond those of libc's. */
#define OUR_WALK (1 << 30)

typedef int entry_order(const FTSENT **, const FTSENT **);

VB_COLD static bool leads_to_ours(const char *path)
{
	struct vb_place place;

	return vb_path_resolve(&place, AT_FDCWD, path, AT_SYMLINK_NOFOLLOW) || place.path != path ||
	       vb_host_directory_at(AT_FDCWD, path);
}

static bool starts_among_ours(const char *path)
{
	return *path && vb_listing_may_be_ours(AT_FDCWD, path) && leads_to_ours(path);
}

static bool is_dot(const char *name)
{
	return !strcmp(name, ".") || !strcmp(name, "..");
}

static unsigned short examine(const FTS *walk, FTSENT *entry, bool follows)
{
	struct stat *status = entry->fts_statp;

	follows |= walk->fts_options & FTS_LOGICAL;
	if ((follows ? stat : lstat)(entry->fts_path, status)) {
		int cause = errno;

		if (follows && !lstat(entry->fts_path, status))
			return FTS_SLNONE;
		entry->fts_errno = cause;
		return FTS_NS;
	}
	if (!S_ISDIR(status->st_mode))
		return S_ISLNK(status->st_mode)	  ? FTS_SL
		       : S_ISREG(status->st_mode) ? FTS_F
						  : FTS_DEFAULT;
	entry->fts_dev = status->st_dev;
	entry->fts_ino = status->st_ino;
	entry->fts_nlink = status->st_nlink;
	if (entry->fts_level > FTS_ROOTLEVEL && is_dot(entry->fts_name))
		return FTS_DOT;
	for (FTSENT *above = entry->fts_parent; above->fts_parent; above = above->fts_parent) {
		if (above->fts_dev == entry->fts_dev && above->fts_ino == entry->fts_ino) {
			entry->fts_cycle = above;
			return FTS_DC;
		}
	}
	return FTS_D;
}

/* One block holds the entry with its name, its status and its path. */
static FTSENT *make_entry(FTSENT *parent, const char *name)
{
	const char *above = parent ? parent->fts_path : "", *slash = strrchr(name, '/');
	size_t status_at = vb_round_up(sizeof(FTSENT) + strlen(name), _Alignof(struct stat));
	FTSENT *entry =
		calloc(1, status_at + sizeof(struct stat) + strlen(above) + strlen(name) + 2);

	if (!entry)
		return NULL;
	entry->fts_statp = (struct stat *)(void *)((char *)entry + status_at);
	entry->fts_path = entry->fts_accpath = (char *)(entry->fts_statp + 1);

	char *end = stpcpy(entry->fts_path, above);

	if (*above && end[-1] != '/')
		*end++ = '/';
	entry->fts_pathlen = (unsigned short)(stpcpy(end, name) - entry->fts_path);
	name = slash && slash[1] ? slash + 1 : name;
	entry->fts_namelen = (unsigned short)strlen(name);
	memcpy((char *)entry + offsetof(FTSENT, fts_name), name, entry->fts_namelen);
	entry->fts_parent = parent;
	entry->fts_level = (short)(parent ? parent->fts_level + 1 : FTS_ROOTPARENTLEVEL);
	entry->fts_instr = FTS_NOINSTR;
	return entry;
}

static void free_entries(FTSENT **list)
{
	for (FTSENT *entry; (entry = *list); free(entry))
		*list = entry->fts_link;
}

/* Adds to `fts_child`, in the order that the program wants. */
static bool add_child(FTS *walk, FTSENT *parent, const char *name)
{
	FTSENT *entry = make_entry(parent, name), **place = &walk->fts_child;
	entry_order *order = (entry_order *)walk->fts_compar;

	if (!entry)
		return false;
	entry->fts_info =
		examine(walk, entry, !parent->fts_parent && (walk->fts_options & FTS_COMFOLLOW));
	while (*place && (!order || order((const FTSENT **)place, (const FTSENT **)&entry) <= 0))
		place = &(*place)->fts_link;
	entry->fts_link = *place;
	*place = entry;
	return true;
}

/* Returns 0 or an errno value. */
static int list_children(FTS *walk, FTSENT *directory)
{
	DIR *stream = opendir(directory->fts_path);
	int err = 0;

	free_entries(&walk->fts_child);
	if (!stream)
		return errno;
	for (const struct dirent *entry; !err && (entry = readdir(stream));) {
		if (((walk->fts_options & FTS_SEEDOT) || !is_dot(entry->d_name)) &&
		    !add_child(walk, directory, entry->d_name))
			err = ENOMEM;
	}
	closedir(stream);
	if (err)
		free_entries(&walk->fts_child);
	return err;
}

static int close_walk(FTS *walk)
{
	free_entries(&walk->fts_child);
	while (walk->fts_cur) {
		FTSENT *parent = walk->fts_cur->fts_parent;

		free_entries(&walk->fts_cur);
		walk->fts_cur = parent;
	}
	free(walk);
	return 0;
}

/* The walk starts at the parent of the roots, which are its children. */
static FTS *open_walk(char *const *roots, int options, entry_order *order)
{
	FTS *walk = calloc(1, sizeof(*walk));

	if (!walk)
		return NULL;
	walk->fts_options = options | FTS_NOCHDIR | OUR_WALK;
	walk->fts_compar = (int (*)(const void *, const void *))order;
	walk->fts_cur = make_entry(NULL, "");
	while (walk->fts_cur && *roots && add_child(walk, walk->fts_cur, *roots))
		roots++;
	if (!walk->fts_cur || *roots) {
		close_walk(walk);
		return NULL;
	}
	walk->fts_cur->fts_info = FTS_INIT;
	return walk;
}

/* Goes to the first of `next` and its siblings that is not to be skipped, or else back up. */
static FTSENT *move_on(FTS *walk, FTSENT *parent, FTSENT *next)
{
	while (next && next->fts_instr == FTS_SKIP) {
		FTSENT *skipped = next;

		next = next->fts_link;
		free(skipped);
	}
	walk->fts_cur = next ? next : parent;
	if (!next) {
		parent->fts_info = FTS_DP;
		errno = 0;
		return parent->fts_parent ? parent : NULL;
	}
	if (next->fts_instr == FTS_FOLLOW) {
		next->fts_info = examine(walk, next, true);
		next->fts_instr = FTS_NOINSTR;
	}
	if (next->fts_level == FTS_ROOTLEVEL)
		walk->fts_dev = next->fts_dev;
	return next;
}

static FTSENT *read_walk(FTS *walk)
{
	FTSENT *entry = walk->fts_cur, *parent = entry->fts_parent, *next = entry->fts_link;
	unsigned short wish = entry->fts_instr, info = entry->fts_info;

	entry->fts_instr = FTS_NOINSTR;
	if (wish == FTS_AGAIN || (wish == FTS_FOLLOW && (info == FTS_SL || info == FTS_SLNONE))) {
		entry->fts_info = examine(walk, entry, wish == FTS_FOLLOW);
		return entry;
	}
	if (parent && info != FTS_D) {
		free(entry);
		return move_on(walk, parent, next);
	}
	if (wish == FTS_SKIP ||
	    (parent && (walk->fts_options & FTS_XDEV) && entry->fts_dev != walk->fts_dev)) {
		free_entries(&walk->fts_child);
	} else if (parent && !walk->fts_child && (entry->fts_errno = list_children(walk, entry))) {
		entry->fts_info = FTS_DNR;
		return entry;
	}
	next = walk->fts_child;
	walk->fts_child = NULL;
	return move_on(walk, entry, next);
}

static FTSENT *children_of(FTS *walk)
{
	errno = walk->fts_cur->fts_info == FTS_D ? list_children(walk, walk->fts_cur) : 0;
	return walk->fts_child;
}

static bool any_starts_among_ours(char *const *roots)
{
	while (*roots && !starts_among_ours(*roots))
		roots++;
	return *roots;
}

#define FOR_WALK(type, name, parameters, arguments, answer)                     \
	VB_REAL_FUNCTION(type, name, parameters, arguments)                     \
	VB_EXPORT type name parameters                                          \
	{                                                                       \
		return walk->fts_options & OUR_WALK ? (type)answer((FTS *)walk) \
						    : real_##name arguments;    \
	}

/* fts_set() only notes a wish in an entry, so libc's serves our walks too. */
#define FTS_FAMILY(prefix, Walk, Entry)                                                          \
	VB_REAL_FUNCTION(                                                                        \
		Walk *, prefix##_open,                                                           \
		(char *const *roots, int options, int (*order)(const Entry **, const Entry **)), \
		(roots, options, order))                                                         \
	VB_EXPORT Walk *prefix##_open(char *const *roots, int options,                           \
				      int (*order)(const Entry **, const Entry **))              \
	{                                                                                        \
		return !(options & ~FTS_OPTIONMASK) && any_starts_among_ours(roots)              \
			       ? (Walk *)open_walk(roots, options, (entry_order *)order)         \
			       : real_##prefix##_open(roots, options, order);                    \
	}                                                                                        \
	FOR_WALK(Entry *, prefix##_read, (Walk * walk), (walk), read_walk)                       \
	FOR_WALK(Entry *, prefix##_children, (Walk * walk, int options), (walk, options),        \
		 children_of)                                                                    \
	FOR_WALK(int, prefix##_close, (Walk * walk), (walk), close_walk)

FTS_FAMILY(fts, FTS, FTSENT)
FTS_FAMILY(fts64, FTS64, FTSENT64)

/* A call of nftw(), or of ftw() if `plain` is set. */
struct visit {
	int (*extended)(const char *, const struct stat *, int, struct FTW *);
	int (*plain)(const char *, const struct stat *, int);
	int flags;
	int home;   /* the working directory, with FTW_CHDIR */
	void *seen; /* the directories so far, since links may lead to one again */
};

static int compare_files(const void *one, const void *other)
{
	return memcmp(one, other, 2 * sizeof(uint64_t));
}

static bool is_new(struct visit *visit, const FTSENT *directory)
{
	const uint64_t file[2] = { directory->fts_dev, directory->fts_ino };
	void *copy = tfind(file, &visit->seen, compare_files) ? NULL : malloc(sizeof(file));

	if (copy && tsearch(memcpy(copy, file, sizeof(file)), &visit->seen, compare_files))
		return true;
	free(copy);
	return false;
}

/* What nftw() calls the entry, or -1 if it passes it by. */
static int type_for_visitor(struct visit *visit, const FTS *walk, FTSENT *entry)
{
	if ((visit->flags & FTW_MOUNT) && entry->fts_level > FTS_ROOTLEVEL &&
	    entry->fts_info != FTS_NS && entry->fts_statp->st_dev != walk->fts_dev)
		return -1;
	switch (entry->fts_info) {
	case FTS_D:
		/*
		 * The number marks a directory that is not to be reported on the way back either.
		 */
		entry->fts_number = !is_new(visit, entry);
		if (entry->fts_number)
			entry->fts_instr = FTS_SKIP;
		return entry->fts_number || (visit->flags & FTW_DEPTH) ? -1 : FTW_D;
	case FTS_DP:
		return !entry->fts_number && (visit->flags & FTW_DEPTH) ? FTW_DP : -1;
	case FTS_DC:
		return -1;
	case FTS_DNR:
		return FTW_DNR;
	case FTS_NS:
		return FTW_NS;
	case FTS_SL:
		return FTW_SL;
	case FTS_SLNONE:
		return visit->plain ? FTW_NS : FTW_SLN;
	default:
		return FTW_F;
	}
}

static int call_visitor(const struct visit *visit, FTSENT *entry, int type)
{
	struct FTW position = { entry->fts_pathlen - entry->fts_namelen, entry->fts_level };
	char *name = entry->fts_path + position.base, first = *name;
	int result = 0;

	if (visit->plain)
		return visit->plain(entry->fts_path, entry->fts_statp, type);
	if (visit->home >= 0 && position.base) {
		*name = '\0';
		result = chdir(entry->fts_path);
		*name = first;
	}
	if (!result)
		result = visit->extended(entry->fts_path, entry->fts_statp, type, &position);
	return visit->home >= 0 && fchdir(visit->home) ? -1 : result;
}

static int visit_entries(struct visit *visit, FTS *walk)
{
	for (FTSENT *entry; (entry = read_walk(walk));) {
		if (entry->fts_level == FTS_ROOTLEVEL && entry->fts_info == FTS_NS)
			return vb_fail_call(entry->fts_errno);

		int type = type_for_visitor(visit, walk, entry);
		int result = type < 0 ? 0 : call_visitor(visit, entry, type);
		bool skips = (visit->flags & FTW_ACTIONRETVAL) &&
			     (result == FTW_SKIP_SUBTREE || result == FTW_SKIP_SIBLINGS);

		if (result && !skips)
			return result;
		if (skips)
			entry->fts_instr = FTS_SKIP;
		if (result == FTW_SKIP_SIBLINGS)
			free_entries(&entry->fts_link);
	}
	return 0;
}

static int visit_tree(const char *root, struct visit visit)
{
	int options = (visit.flags & FTW_PHYS ? FTS_PHYSICAL : FTS_LOGICAL) |
		      (visit.flags & FTW_MOUNT ? FTS_XDEV : 0);

	visit.home = visit.flags & FTW_CHDIR ? open(".", O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
	if ((visit.flags & FTW_CHDIR) && visit.home < 0)
		return -1;

	FTS *walk = open_walk((char *[]){ (char *)root, NULL }, options, NULL);
	int result = walk ? visit_entries(&visit, walk) : -1;

	if (walk)
		close_walk(walk);
	if (visit.home >= 0)
		close(visit.home);
	tdestroy(visit.seen, free);
	return result;
}

#define FTW_FAMILY(old, new, record)                                                           \
	typedef int old##_visitor(const char *, const struct record *, int);                   \
	typedef int new##_visitor(const char *, const struct record *, int, struct FTW *);     \
	VB_REAL_FUNCTION(int, old, (const char *root, old##_visitor *visitor, int most),       \
			 (root, visitor, most))                                                \
	VB_REAL_VERSION("GLIBC_2.3.3", int, new,                                               \
			(const char *root, new##_visitor *visitor, int most, int flags),       \
			(root, visitor, most, flags))                                          \
	VB_EXPORT int old(const char *root, old##_visitor *visitor, int most)                  \
	{                                                                                      \
		return starts_among_ours(root)                                                 \
			       ? visit_tree(root,                                              \
					    (struct visit){ .plain = (ftw_visitor *)visitor }) \
			       : real_##old(root, visitor, most);                              \
	}                                                                                      \
	VB_EXPORT int new (const char *root, new##_visitor *visitor, int most, int flags)      \
	{                                                                                      \
		const struct visit visit = { .extended = (nftw_visitor *)visitor,              \
					     .flags = flags };                                 \
                                                                                               \
		return starts_among_ours(root) ? visit_tree(root, visit)                       \
					       : real_##new (root, visitor, most, flags);      \
	}

FTW_FAMILY(ftw, nftw, stat)
FTW_FAMILY(ftw64, nftw64, stat64)

/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
 * NOLINTEND(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses) */
