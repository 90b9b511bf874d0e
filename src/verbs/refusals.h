/*
 * Defines exported functions that only say EOPNOTSUPP. They read no argument, so one body serves
 * any prototype; a file that uses these does not include the verbs header.
 */
#pragma once

#include <errno.h>

#include "base/compiler.h"

#define VB_REFUSAL(type, name, result) \
	VB_EXPORT type name(void)      \
	{                              \
		errno = EOPNOTSUPP;    \
		return result;         \
	}                              \
	type name(void)

#define VB_REFUSED(name) VB_REFUSAL(int, name, EOPNOTSUPP)
#define VB_REFUSED_WITH_NULL(name) VB_REFUSAL(void *, name, NULL)
#define VB_REFUSED_WITH_MINUS_ONE(name) VB_REFUSAL(int, name, -1)

#define VB_IGNORED(name)          \
	VB_EXPORT void name(void) \
	{                         \
	}                         \
	void name(void)
