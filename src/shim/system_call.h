/* syscall() as it would be without the shim. */
#pragma once

long vb_system_call(long number, const long arguments[6]);
