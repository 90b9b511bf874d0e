/* What the device tells the checks by itself. */
#pragma once

void vb_check_listen(void);
