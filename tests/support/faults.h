/* Faults, by way of the `verbena fault` of this build. A test that uses them needs Verbena. */
#pragma once

/* Takes the command's arguments, with spaces between. The faults are over when the test ends. */
void inject(const char *format, ...) __attribute__((format(printf, 1, 2)));
