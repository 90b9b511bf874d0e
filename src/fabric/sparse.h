/*
 * Mapping the fabric's files, most of which has no storage and must not be given any by accident.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

/*
 * Maps part of a file, over `place` unless that is NULL. Core dumps, leak scans and
 * mlockall(MCL_FUTURE) all pass it by. NULL on failure, with errno set.
 */
void *vb_map_sparse(int fd, uint64_t offset, size_t size, void *place);
