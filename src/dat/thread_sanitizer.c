/* Hides this library from a program's ThreadSanitizer, but for its locks: they order its events. */
#include "devtools/thread_sanitizer.h"

#include "base/compiler.h"

VB_EARLY_CONSTRUCTOR static void hide_from_thread_sanitizer(void)
{
	vb_tsan_hide_library(VB_TSAN_SHOW_LOCKS);
}
