/*
 * libfabric finds a device's addresses among the interfaces other than loopback. On a host that has
 * none, it alone is shown one more, with the loopback address.
 */
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <string.h>

#include "base/compiler.h"
#include "shim/next.h"

VB_DEFINE_NEXT(getifaddrs)

/* libc frees a list as one block, so it never frees this. */
static struct ifaddrs *loopback_alias(void)
{
	static struct sockaddr_in address = {
		AF_INET, 0, { __bswap_constant_32(INADDR_LOOPBACK) }, { 0 }
	};
	static struct sockaddr_in mask = {
		AF_INET, 0, { __bswap_constant_32(IN_CLASSA_NET) }, { 0 }
	};
	static struct ifaddrs entry = { .ifa_name = "verbena",
					.ifa_flags = IFF_UP | IFF_RUNNING,
					.ifa_addr = (struct sockaddr *)&address,
					.ifa_netmask = (struct sockaddr *)&mask };

	return &entry;
}

static bool has_only_loopback(const struct ifaddrs *list)
{
	bool found = false;

	for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
		if (!entry->ifa_addr || entry->ifa_addr->sa_family != AF_INET ||
		    !(entry->ifa_flags & IFF_UP))
			continue;
		if (!(entry->ifa_flags & IFF_LOOPBACK))
			return false;
		found = true;
	}
	return found;
}

/* Its verbs provider is built in, or else a library of its own. */
static bool is_in_libfabric(const void *code)
{
	Dl_info place;

	if (!dladdr(code, &place) || !place.dli_fname)
		return false;

	const char *file = basename(place.dli_fname);

	return strstr(file, "libfabric") == file || strstr(file, "libverbs-") == file;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
VB_EXPORT int getifaddrs(struct ifaddrs **list)
{
	int result = next_getifaddrs()(list);

	if (result || !has_only_loopback(*list) || !is_in_libfabric(__builtin_return_address(0)))
		return result;
	while (*list)
		list = &(*list)->ifa_next;
	*list = loopback_alias();
	return 0;
}
