/* With --check the command stays behind, to turn errors in any process into a status. */
#pragma once

/* Returns in a child, which is to become the program. The parent ends as that does. */
void vb_supervise(void);
