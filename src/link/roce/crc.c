/* CRC-32 is libdeflate's. The library is loaded only by processes that open the wire. */
#include "link/roce/crc.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>

static uint32_t (*library_crc)(uint32_t crc, const void *bytes, size_t size);

bool vb_crc_init(struct vb_error *error)
{
	void *library = library_crc ? NULL : dlopen("libdeflate.so.0", RTLD_NOW | RTLD_LOCAL);

	if (library)
		*(void **)&library_crc = dlsym(library, "libdeflate_crc32");
	return library_crc ||
	       vb_fail(error, ELIBACC, "packets need libdeflate.so.0: install libdeflate0");
}

uint32_t vb_crc_add(uint32_t crc, const uint8_t *bytes, size_t size)
{
	return size ? library_crc(crc, bytes, size) : crc;
}

uint32_t vb_crc_add_and_copy(uint32_t crc, uint8_t *to, const uint8_t *from, size_t size)
{
	return vb_crc_add(crc, memcpy(to, from, size), size);
}
