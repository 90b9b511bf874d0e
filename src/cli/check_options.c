#include "cli/setting_options.h"

const struct vb_option vb_check_options[] = { { 0 } };
