/* The limits that a process usually has, whatever this machine allows. */
#pragma once

#include "support/harness.h"

enum {
	USUAL_DESCRIPTORS = 1024
};

/* Lowers the soft limit on descriptors, for this process and those that it starts. */
void limit_descriptors(unsigned most);

size_t count_mappings(void);
