/* `--sysfs mount`: our devices' files for programs that do not use libc, such as Go's. */
#pragma once

#include "cli/command.h"
#include "fabric/settings.h"

extern const struct vb_option vb_sysfs_options[];

/*
 * If the option was given, moves this process to a namespace with the tree, or fails the command.
 */
void vb_sysfs_mount_if_wanted(const struct vb_settings *settings);
