/* Lists of findings that the user accepts: an entry on each line, made of KEY=GLOB words. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

struct vb_suppression {
	struct vb_suppression *next;
	struct vb_condition *conditions; /* all must hold */
	char *text;
	unsigned line;
	bool has_matched;
};

/* Zeroed, it is empty. It lasts as long as the command. */
struct vb_suppressions {
	struct vb_suppression *first;
};

/* Fails the command on a bad entry, naming `path`, the line and what would be valid. */
void vb_suppressions_read(struct vb_suppressions *list, int fd, const char *path);

/* Those of --suppress, which are read at the first call. */
struct vb_suppressions *vb_given_suppressions(void);

/* Logs those of them that have matched nothing. */
void vb_name_unused_suppressions(void);

/* Marks every entry that matches. The finding's frames must have been named. */
bool vb_suppressions_match(struct vb_suppressions *list, const json_t *finding);

/* Adds an entry for this mistake in this place, unless one matches it already. */
void vb_suppressions_accept(struct vb_suppressions *list, const json_t *finding);
