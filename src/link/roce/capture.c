/* Writes the pcap file of --capture, with IP and UDP headers rebuilt. */
#include "link/roce/capture.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/address.h"
#include "base/checksum.h"
#include "base/clock.h"
#include "base/descriptor.h"
#include "base/handover.h"
#include "link/roce/icrc.h"

#define MAGIC_FOR_NANOSECONDS UINT32_C(0xa1b23c4d)

enum {
	LINK_TYPE_RAW_IP = 101,
	SNAPSHOT_LENGTH = 1 << 17
};

struct file_header {
	uint32_t magic;
	uint16_t major, minor;
	uint32_t unused[2];
	uint32_t snapshot_length, link_type;
};

struct record_header {
	uint32_t seconds, nanoseconds;
	uint32_t captured_length, length;
};

static struct vb_descriptor capture;

bool vb_capture_is_open(void)
{
	return vb_descriptor_is_set(capture);
}

void vb_capture_close(void)
{
	vb_descriptor_close(&capture);
}

bool vb_capture_open(const char *path, struct vb_error *error)
{
	const struct file_header header = { MAGIC_FOR_NANOSECONDS, 2, 4, { 0 }, SNAPSHOT_LENGTH,
					    LINK_TYPE_RAW_IP };
	/* The file is private, because it will hold all the data that the programs send. */
	capture = vb_descriptor_keep(vb_handover_open(path, O_WRONLY | O_CREAT | O_APPEND, 0600));

	int fd = vb_capture_is_open() ? vb_descriptor_number(capture) : -1;

	/* Only an empty file needs the lock, whose holder might be stopped. */
	if (fd >= 0 && (lseek(fd, 0, SEEK_END) != 0 ||
			(!flock(fd, LOCK_EX) &&
			 (lseek(fd, 0, SEEK_END) != 0 || write(fd, &header, sizeof(header)) > 0) &&
			 !flock(fd, LOCK_UN))))
		return true;
	vb_capture_close();
	return vb_fail(error, errno, "cannot write the capture %s: %m", path);
}

/* The UDP checksum is optional over IPv4, but required over IPv6. */
static void fill_ipv6_checksum(uint8_t *headers, const uint8_t *packet, size_t size)
{
	const size_t addresses = offsetof(struct ip6_hdr, ip6_src);
	uint64_t sum = IPPROTO_UDP + sizeof(struct udphdr) + size;

	sum = vb_checksum_add(sum, headers + addresses, VB_LARGEST_IP_HEADERS - addresses);

	uint16_t checksum = vb_checksum_finish(vb_checksum_add(sum, packet, size));

	checksum = htobe16(checksum ? checksum : UINT16_MAX);
	memcpy(headers + sizeof(struct ip6_hdr) + offsetof(struct udphdr, check), &checksum,
	       sizeof(checksum));
}

void vb_capture_write(const struct vb_batch_of_packets *batch, uint16_t source_port, bool received)
{
	struct vb_route route = batch->route;
	struct vb_envelope envelope = { &route, source_port, 0, NULL };
	struct timespec now = vb_timespec(vb_clock_read(CLOCK_REALTIME));
	uint8_t headers[VB_LARGEST_IP_HEADERS];

	route.hop_limit = vb_route_hop_limit(&route);
	for (size_t at = 0; at < batch->size; at += batch->segment, envelope.ip_id++) {
		size_t size = VB_MIN(batch->segment, batch->size - at);

		if (received)
			vb_icrc_check(&envelope, batch->bytes + at, size);

		size_t header_size = vb_envelope_build(&envelope, size, headers);
		uint32_t length = (uint32_t)(header_size + size);
		struct record_header record = { (uint32_t)now.tv_sec, (uint32_t)now.tv_nsec, length,
						length };
		const struct iovec parts[] = { { &record, sizeof(record) },
					       { headers, header_size },
					       { batch->bytes + at, size } };

		if (!vb_gid_is_ipv4(route.source))
			fill_ipv6_checksum(headers, batch->bytes + at, size);
		/* One write for each, so that the records of several processes do not mix. */
		syscall(SYS_writev, vb_descriptor_number(capture), parts, VB_COUNT(parts));
	}
}
