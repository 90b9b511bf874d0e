/* The command stays as the program's parent if an option has work to do when the program ends. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/*
 * Has the parent call `hook` with the program's wait status. Hooks run in the order given, and
 * have no open descriptor but stderr. A hook returns 0, or the status with which to fail a run
 * that has succeeded so far.
 */
void vb_supervisor_at_end(int (*hook)(int wait_status));

/*
 * Has the parent call `hook` if the program still runs after `limit` nanoseconds. The parent then
 * kills the program, runs the other hooks and exits with 124. It adopts the program's orphans, so
 * that the hook finds every process of the run among its descendants.
 */
void vb_supervisor_at_deadline(uint64_t limit, void (*hook)(pid_t program));

/* Returns in the process that is to become the program: a child, if there is any hook. */
void vb_supervise(void);
