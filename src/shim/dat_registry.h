/* How the command tells a program's libdat2 about the provider. */
#pragma once

/*
 * DAT_OVERRIDE is this word, followed by a colon and the user's own value if there was one. It
 * names no file: see dat_registry.c.
 */
#define VB_DAT_REGISTRY "@verbena"
