/*
 * setuid(), chroot() and their like. A process could not find its fabric after one of these, so it
 * is opened first.
 */
#include "shim/identity.h"

#include <sys/fsuid.h>
#include <unistd.h>

#include "shim/next.h"
#include "verbs/host_hooks.h"

#define UNCHANGED ((uid_t)-1)

/* libc's parameter names are reserved.
 * NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

VB_DEFINE_NEXT(setuid)
VB_DEFINE_NEXT(seteuid)
VB_DEFINE_NEXT(setreuid)
VB_DEFINE_NEXT(setresuid)
VB_DEFINE_NEXT(setfsuid)
VB_DEFINE_NEXT(chroot)

static bool is_other(uid_t user)
{
	return user != UNCHANGED && user != geteuid();
}

void vb_before_setting_users(uid_t one, uid_t two, uid_t three)
{
	if (is_other(one) || is_other(two) || is_other(three))
		verbena_before_changing_user();
}

VB_EXPORT int setuid(uid_t user)
{
	vb_before_setting_users(user, UNCHANGED, UNCHANGED);
	return next_setuid()(user);
}

VB_EXPORT int seteuid(uid_t user)
{
	vb_before_setting_users(user, UNCHANGED, UNCHANGED);
	return next_seteuid()(user);
}

VB_EXPORT int setreuid(uid_t real, uid_t effective)
{
	vb_before_setting_users(real, effective, UNCHANGED);
	return next_setreuid()(real, effective);
}

VB_EXPORT int setresuid(uid_t real, uid_t effective, uid_t saved)
{
	vb_before_setting_users(real, effective, saved);
	return next_setresuid()(real, effective, saved);
}

VB_EXPORT int setfsuid(uid_t user)
{
	vb_before_setting_users(user, UNCHANGED, UNCHANGED);
	return next_setfsuid()(user);
}

VB_EXPORT int chroot(const char *path)
{
	verbena_before_changing_root();
	return next_chroot()(path);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
