/* What the cluster's own processes have in common. */
#pragma once

#include <signal.h>

/* Notes the signal mask, SIGCHLD's action and the descriptor limit, and raises that limit. */
void vb_inheritance_save(void);

/* Gives them back, in a process that is to become a program. */
void vb_inheritance_restore(void);

/* Blocks the signals, and returns a descriptor from which to read them. */
int vb_signals_as_descriptor(const sigset_t *signals);

/* Kills and reaps every descendant. The caller must have been adopting orphans. */
void vb_end_descendants(void);

/* Exits with a program's status, or dies by its signal. */
_Noreturn void vb_exit_like(int wait_status);
