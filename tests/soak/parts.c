/* Buffers and endpoints that come and go all the time. */
#include "soak/worker.h"

#include <sys/mman.h>

struct buffer buffer_make(size_t size)
{
	size_t offset = random_below(2) ? 0 : sizeof(uint64_t) * random_below(512);
	int sharing = random_below(4) ? MAP_PRIVATE : MAP_SHARED;
	struct buffer buffer = { .mapped = offset + size, .size = size, .seed = random_next() };

	buffer.mapping =
		mmap(NULL, buffer.mapped, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
	REQUIRE(buffer.mapping != MAP_FAILED);
	buffer.bytes = buffer.mapping + offset;
	fill_pattern(buffer.bytes, size, buffer.seed);
	return buffer;
}

void buffer_free(struct buffer buffer)
{
	REQUIRE(!buffer.mapping || !munmap(buffer.mapping, buffer.mapped));
}

uint64_t digest_of(const uint8_t *bytes, size_t size)
{
	uint64_t digest = 0;

	for (uint64_t word; size >= sizeof(word); bytes += sizeof(word), size -= sizeof(word)) {
		memcpy(&word, bytes, sizeof(word));
		digest = (digest ^ word ^ digest >> 29) * 0x100000001b3;
	}
	return digest;
}

struct endpoint *endpoint_on(struct endpoint_options options, struct buffer buffer)
{
	options.buffer = buffer.bytes;
	options.size = buffer.size;
	begin(REGISTERING);
	return endpoint_open(options);
}

void endpoint_connect(struct endpoint *endpoint, struct address remote, bool is_calm)
{
	/* 8 ms for each of eight tries, so that most requests to the dead are seen to fail. */
	if (!is_calm)
		endpoint->attr.timeout = 11;
	begin(CONNECTING);
	connect_to(endpoint, remote);
}

void endpoint_close(struct endpoint *endpoint)
{
	begin(DESTROYING);
	release(endpoint->mr);
	release(endpoint->qp);
	release(endpoint->send_cq);
	if (!endpoint->srq)
		release(endpoint->recv_cq);
	release(endpoint);
}
