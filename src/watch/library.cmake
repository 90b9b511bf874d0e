# The libc calls that only --check intercepts.
