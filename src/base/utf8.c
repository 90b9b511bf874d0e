/* Decodes and validates UTF-8. */
#include "base/utf8.h"

uint32_t vb_utf8_take(const unsigned char **text)
{
	static const uint32_t least[] = { 0, 0x80, 0x800, 0x10000 };
	const unsigned char *at = (*text)++;
	unsigned more = (*at >= 0xc0) + (*at >= 0xe0) + (*at >= 0xf0);
	uint32_t character = *at & (0x3f >> more);

	if (!more || *at >= 0xf8)
		return *at < 0x80 ? *at : VB_UTF8_REPLACEMENT;
	for (unsigned i = 1; i <= more; i++) {
		if ((at[i] & 0xc0) != 0x80)
			return VB_UTF8_REPLACEMENT;
		character = character << 6 | (at[i] & 0x3f);
	}
	if (character < least[more] || character > 0x10ffff || character >> 11 == 0xd800 >> 11)
		return VB_UTF8_REPLACEMENT;
	*text += more;
	return character;
}
