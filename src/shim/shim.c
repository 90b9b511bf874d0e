/* The shim's identity. */
const char vb_shim_version[] = VERBENA_VERSION_TEXT;
