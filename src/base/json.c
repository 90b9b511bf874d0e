#include "base/json.h"

#include <stdint.h>

enum {
	REPLACEMENT = 0xfffd
};

/* Takes one character of UTF-8 from a terminated string. A byte that starts none is replaced. */
static uint32_t take_character(const unsigned char **text)
{
	static const uint32_t least[] = { 0, 0x80, 0x800, 0x10000 };
	const unsigned char *at = (*text)++;
	unsigned more = (*at >= 0xc0) + (*at >= 0xe0) + (*at >= 0xf0);
	uint32_t character = *at & (0x3f >> more);

	if (!more || *at >= 0xf8)
		return *at < 0x80 ? *at : REPLACEMENT;
	for (unsigned i = 1; i <= more; i++) {
		if ((at[i] & 0xc0) != 0x80)
			return REPLACEMENT;
		character = character << 6 | (at[i] & 0x3f);
	}
	if (character < least[more] || character > 0x10ffff || character >> 11 == 0xd800 >> 11)
		return REPLACEMENT;
	*text += more;
	return character;
}

void vb_json_write_string(FILE *out, const char *text)
{
	fputc('"', out);
	for (const unsigned char *at = (const unsigned char *)text; *at;) {
		uint32_t character = take_character(&at);

		if (character > 0xffff)
			fprintf(out, "\\u%04x\\u%04x", 0xd800 + ((character - 0x10000) >> 10),
				0xdc00 + (character & 0x3ff));
		else if (character < ' ' || character > '~' || character == '"' ||
			 character == '\\')
			fprintf(out, "\\u%04x", character);
		else
			fputc((int)character, out);
	}
	fputc('"', out);
}
