/* What the calls that search directories need to know about their listings. */
#pragma once

#include <dirent.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

/* Whether a path may name a directory that has entries of ours. It makes no system call. */
bool vb_listing_may_be_ours(int at, const char *path);

/* An entry may end with its name. */
static inline size_t vb_dirent_size(const struct dirent *entry)
{
	return offsetof(struct dirent, d_name) + strlen(entry->d_name) + 1;
}
