/* The ICRC, against packets that Scapy sealed (IPv4) and one worked out with zlib (IPv6). */
#include <arpa/inet.h>

#include "link/roce/icrc.h"
#include "protocol/rig.h"

static const struct vector {
	const char *name, *source, *destination;
	uint16_t source_port, ip_id;
	bool dont_fragment; /* as our own packets have it */
	const char *packet;
} vectors[] = {
	{ "IPv4, empty", "::ffff:10.0.0.1", "::ffff:10.0.0.2", 4791, 0x0, true,
	  "0440ffff0000001180abcdefa3b476d5" },
	{ "IPv4 with an id", "::ffff:10.0.0.1", "::ffff:10.0.0.2", 49152, 0x1234, true,
	  "0440ffff0000001180abcdef76657262656e6121e309c83f" },
	{ "IPv4 that may be fragmented", "::ffff:10.0.0.1", "::ffff:10.0.0.2", 49153, 0xbeef, false,
	  "0440ffff0000001180abcdef000102030405060708090a0b0c0d0e0f101112133e1c1a9c" },
	{ "IPv6", "fd00::1", "fd00::2", 49152, 0, true,
	  "0440ffff0000001180abcdef76657262656e61210e2812fd" },
};

struct sample {
	struct vb_route route;
	uint8_t bytes[VB_LARGEST_PACKET];
	size_t size;
};

static struct sample load(const struct vector *vector)
{
	struct sample sample = { .size = strlen(vector->packet) / 2 };

	vb_crc_prepare();
	REQUIRE(inet_pton(AF_INET6, vector->source, sample.route.source));
	REQUIRE(inet_pton(AF_INET6, vector->destination, sample.route.destination));
	for (size_t i = 0; i < sample.size; i++) {
		const char digits[] = { vector->packet[2 * i], vector->packet[2 * i + 1], 0 };

		sample.bytes[i] = (uint8_t)strtoul(digits, NULL, 16);
	}
	return sample;
}

static bool passes(const struct sample *sample, uint16_t source_port)
{
	return vb_icrc_check(&(struct vb_envelope){ &sample->route, source_port, 0, NULL },
			     sample->bytes, sample->size);
}

TEST_EACH(a_packet_is_accepted_and_its_ip_id_found, vectors)
{
	struct sample sample = load(row);
	struct vb_envelope envelope = { &sample.route, row->source_port, 0, NULL };

	REQUIRE(vb_icrc_check(&envelope, sample.bytes, sample.size));
	assert_int_equal(envelope.ip_id, row->ip_id);
}

TEST_EACH(sealing_gives_the_same_icrc_under_the_same_headers, vectors)
{
	const struct sample expected = load(row);
	struct sample sample = expected;

	memset(sample.bytes + sample.size - VB_ICRC_SIZE, 0, VB_ICRC_SIZE);
	vb_icrc_seal(&(struct vb_envelope){ &sample.route, row->source_port, row->ip_id, NULL },
		     sample.bytes, sample.size);
	assert_int_equal(!memcmp(sample.bytes, expected.bytes, sample.size), row->dont_fragment);
}

TEST_EACH(only_what_routers_change_may_change, vectors)
{
	const size_t congestion_byte = 4;
	struct sample sample = load(row);

	sample.route.hop_limit = sample.route.traffic_class = 3;
	for (size_t bit = 0; bit < 8 * sample.size; bit++) {
		note_case("bit %zu", bit);
		sample.bytes[bit / 8] ^= 1 << bit % 8;
		assert_int_equal(passes(&sample, row->source_port), bit / 8 == congestion_byte);
		sample.bytes[bit / 8] ^= 1 << bit % 8;
	}
	REQUIRE(!passes(&sample, row->source_port + 1));
	sample.route.source[15]++;
	REQUIRE(!passes(&sample, row->source_port));
}

TEST(the_ip_id_is_found_at_every_size)
{
	struct sample sample = load(&vectors[0]);

	fill_pattern(sample.bytes, sizeof(sample.bytes), 1);
	for (size_t size = VB_BTH_SIZE + VB_ICRC_SIZE; size <= VB_LARGEST_PACKET; size += 4) {
		const struct vb_envelope sent = { &sample.route, 1, (uint16_t)random_next(), NULL };
		struct vb_envelope guess = { &sample.route, 1, (uint16_t)random_next(), NULL };

		vb_icrc_seal(&sent, sample.bytes, size);
		REQUIRE(vb_icrc_check(&guess, sample.bytes, size));
		assert_int_equal(guess.ip_id, sent.ip_id);
	}
}

TEST(the_crc_of_any_length_and_alignment_is_that_of_its_definition)
{
	struct sample sample = load(&vectors[0]);

	fill_pattern(sample.bytes, sizeof(sample.bytes), 2);
	for (size_t start = 0; start < 3; start++) {
		uint32_t before = (uint32_t)random_next(), state = ~before;

		for (size_t size = 0; start + size < VB_LARGEST_PACKET; size++) {
			uint8_t copy[VB_LARGEST_PACKET] = { 0 };

			assert_int_equal(vb_crc_add(before, sample.bytes + start, size), ~state);
			assert_int_equal(
				vb_crc_add_and_copy(before, copy, sample.bytes + start, size),
				~state);
			REQUIRE(!memcmp(copy, sample.bytes + start, size) && !copy[size]);
			state ^= sample.bytes[start + size];
			for (int bit = 0; bit < 8; bit++)
				state = state & 1 ? state >> 1 ^ 0xedb88320 : state >> 1;
		}
	}
}

TEST(remembering_headers_changes_no_icrc)
{
	static struct vb_icrc_memo memo;
	struct sample samples[] = { load(&vectors[0]), load(&vectors[3]) };

	for (int round = 0; round < 20000; round++) {
		struct sample *sample = &samples[round / 500 % 2];
		struct vb_envelope envelope = { &sample->route, (uint16_t)random_below(2),
						(uint16_t)random_below(16), NULL };
		size_t size = VB_BTH_SIZE + VB_ICRC_SIZE + 4 * random_below(20);
		uint8_t plain[VB_LARGEST_PACKET];

		vb_icrc_seal(&envelope, memcpy(plain, sample->bytes, size), size);
		envelope.memo = &memo;
		vb_icrc_seal(&envelope, sample->bytes, size);
		assert_memory_equal(plain, sample->bytes, size);
	}
}
