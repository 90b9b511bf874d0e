/* Changes where this library's own calls to other libraries go. No other code is affected. */
#pragma once

/* `choose` gets each imported function's name and address, and returns the address to use. */
void vb_rebind_imports(void *(*choose)(const char *name, void *bound));
