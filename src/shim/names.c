/*
 * Host names, for the nodes of a cluster that has no namespaces to give them their own. Anywhere
 * else these calls are libc's.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "fabric/cluster.h"
#include "shim/next.h"

/* libc's parameter names are reserved.
 * NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

VB_DEFINE_NEXT(uname)
VB_DEFINE_NEXT(gethostname)
VB_DEFINE_NEXT(getaddrinfo)
VB_DEFINE_NEXT(gethostbyname)
VB_DEFINE_NEXT(gethostbyname2)
VB_DEFINE_NEXT(gethostbyname_r)

/* A node's address as text, which libc then resolves by itself. Any other name stays. */
static const char *translate(const char *name, char text[INET_ADDRSTRLEN])
{
	uint32_t address = htonl(verbena_node_address(name));

	return address ? inet_ntop(AF_INET, &address, text, INET_ADDRSTRLEN) : name;
}

VB_EXPORT int uname(struct utsname *system)
{
	int result = next_uname()(system);

	if (!result && verbena_node_name())
		snprintf(system->nodename, sizeof(system->nodename), "%s", verbena_node_name());
	return result;
}

VB_EXPORT int gethostname(char *name, size_t room)
{
	const char *own = verbena_node_name();

	if (!own)
		return next_gethostname()(name, room);
	memcpy(name, own, VB_MIN(room, strlen(own) + 1));
	if (strlen(own) < room)
		return 0;
	errno = ENAMETOOLONG;
	return -1;
}

VB_EXPORT int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
			  struct addrinfo **results)
{
	char text[INET_ADDRSTRLEN];
	bool wants_number = hints && (hints->ai_flags & AI_NUMERICHOST);

	return next_getaddrinfo()(wants_number ? name : translate(name, text), service, hints,
				  results);
}

VB_EXPORT struct hostent *gethostbyname(const char *name)
{
	char text[INET_ADDRSTRLEN];

	return next_gethostbyname()(translate(name, text));
}

VB_EXPORT struct hostent *gethostbyname2(const char *name, int family)
{
	char text[INET_ADDRSTRLEN];

	return next_gethostbyname2()(translate(name, text), family);
}

VB_EXPORT int gethostbyname_r(const char *name, struct hostent *entry, char *buffer, size_t size,
			      struct hostent **result, int *cause)
{
	char text[INET_ADDRSTRLEN];

	return next_gethostbyname_r()(translate(name, text), entry, buffer, size, result, cause);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
