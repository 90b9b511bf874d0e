/* Writes any bytes as a JSON string. */
#include "base/json.h"

#include "base/utf8.h"

void vb_json_write_string(FILE *out, const char *text)
{
	fputc('"', out);
	for (const unsigned char *at = (const unsigned char *)text; *at;) {
		uint32_t character = vb_utf8_take(&at);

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
