/* How the command tells a program's libdat2 about the provider. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/*
 * DAT_OVERRIDE is this word, followed by a colon and the user's own value if there was one. It
 * names no file: see dat_registry.c.
 */
#define VB_DAT_REGISTRY "@verbena"

/* Whether a path given to fopen() is libdat2's for that registry, which the second then opens. */
bool vb_is_dat_registry(const char *path);
FILE *vb_open_dat_registry(const char *path);
