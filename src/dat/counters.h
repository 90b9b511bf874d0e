/* The counters of an IA, an EP or an EVD. `which` is one counter, or the type's ALL_COUNTERS. */
#pragma once

#include "dat/ia.h"

/* Each value goes to its own index in `values`. */
DAT_RETURN vb_counters_query(DAT_HANDLE handle, int which, DAT_UINT64 *values, bool reset);
DAT_RETURN vb_counters_print(DAT_HANDLE handle, int which, bool reset);
