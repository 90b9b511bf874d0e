#include "cli/setting_options.h"

const struct vb_option vb_fault_options[] = { { 0 } };
