/* Reads the variables that turn checking on. */
#include "check/settings.h"

#include <stdlib.h>
#include <string.h>

const char *vb_check_variable(const char *name)
{
	const char *value = secure_getenv(name);

	return value && *value ? value : NULL;
}

bool vb_check_wanted(void)
{
	const char *check = vb_check_variable(VB_CHECK_VARIABLE);

	return (check && strcmp(check, "0") != 0) || vb_check_variable(VB_REPORT_VARIABLE);
}
