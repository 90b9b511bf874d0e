/* The FUSE file system behind `--sysfs mount`: the tree of our devices, read-only and live. */
#pragma once

/* Answers the kernel on a descriptor of /dev/fuse, until the last mount of it has gone. */
void vb_sysfs_serve(int fuse);
