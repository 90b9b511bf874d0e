/* The handling of a change of user, for calls that a program makes through syscall(). */
#pragma once

#include <sys/types.h>

/* Before a call that sets user ids. As in setresuid(), -1 leaves one as it is. */
void vb_before_setting_users(uid_t one, uid_t two, uid_t three);
