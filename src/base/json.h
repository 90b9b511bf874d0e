/* Writing JSON strings. */
#pragma once

#include <stdio.h>

/* Quotes any bytes, in ASCII, which is safe on a terminal too. What is not UTF-8 becomes U+FFFD. */
void vb_json_write_string(FILE *out, const char *text);
