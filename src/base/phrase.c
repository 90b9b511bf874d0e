/* Appends formatted text to a line of fixed size. */
#include "base/phrase.h"

#include <arpa/inet.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"

void vb_say(struct vb_phrase *phrase, const char *format, ...)
{
	size_t room = sizeof(phrase->text) - phrase->length;
	va_list arguments;

	va_start(arguments, format);

	int length = vsnprintf(phrase->text + phrase->length, room, format, arguments);

	va_end(arguments);
	if (length > 0)
		phrase->length += VB_MIN((size_t)length, room - 1);
}

void vb_say_flags(struct vb_phrase *phrase, unsigned flags, const char *const *names, size_t count)
{
	if (!flags)
		vb_say(phrase, "none");
	for (unsigned rest = flags; rest; rest &= rest - 1) {
		unsigned bit = (unsigned)__builtin_ctz(rest);
		const char *separator = rest == flags ? "" : "|";

		if (bit < count && names[bit])
			vb_say(phrase, "%s%s", separator, names[bit]);
		else
			vb_say(phrase, "%s%#x", separator, 1U << bit);
	}
}

void vb_say_duration(struct vb_phrase *phrase, uint64_t nanoseconds)
{
	if (nanoseconds >= VB_SECOND)
		vb_say(phrase, "%.1f s", (double)nanoseconds / VB_SECOND);
	else if (nanoseconds >= VB_MILLISECOND)
		vb_say(phrase, "%.1f ms", (double)nanoseconds / VB_MILLISECOND);
	else
		vb_say(phrase, "%u us", (unsigned)(nanoseconds / VB_MICROSECOND));
}

void vb_say_gid(struct vb_phrase *phrase, const uint8_t gid[16])
{
	char text[INET6_ADDRSTRLEN];

	vb_say(phrase, "%s", inet_ntop(AF_INET6, gid, text, sizeof(text)));
}
