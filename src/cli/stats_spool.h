/* Gives --stats a line for each process that is killed. */
#pragma once

/* Call it before the program starts. `path` is empty without --stats. */
void vb_keep_stats_of_killed(const char *path);

/* For a command that has stayed as the parent: writes those lines now, and not a moment later. */
void vb_write_stats_of_killed(void);
