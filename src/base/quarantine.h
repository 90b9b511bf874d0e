/* Keeps destroyed objects readable for a while, so that --check can name one that is used again. */
#pragma once

void vb_quarantine_start(void);

/* free(), for memory that the program may still point to. Once started, it frees much later. */
void vb_quarantine_free(void *memory);
