/* Reading text that may have been cut short, or may not be UTF-8 at all. */
#pragma once

#include <stdint.h>

enum {
	VB_UTF8_REPLACEMENT = 0xfffd
};

/* Takes one character from a terminated string. A byte that starts none is replaced. */
uint32_t vb_utf8_take(const unsigned char **text);
