/*
 * Frees a PD twice in one place and, with the argument `both`, in a second. With `nobody` it first
 * changes user, and with `sandboxed` it first gives up new privileges.
 */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace store
{
__attribute__((always_inline)) static inline int release(ibv_pd *pd)
{
	return ibv_dealloc_pd(pd); // the inlined call
}

template <typename Key, typename Value> struct Pool {
	__attribute__((noinline)) static void drain(ibv_context *context)
	{
		ibv_pd *pd = ibv_alloc_pd(context);

		ibv_dealloc_pd(pd);
		printf("%d\n", release(pd)); // the outer call
		fflush(stdout);
	}
};
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";

	if ((!strcmp(mode, "nobody") && setuid(65534)) ||
	    (!strcmp(mode, "sandboxed") && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
		return 2;

	ibv_device **devices = ibv_get_device_list(nullptr);
	ibv_context *context = devices ? ibv_open_device(devices[0]) : nullptr;

	if (!context)
		return 2;
	store::Pool<int, char *>::drain(context);
	if (!strcmp(mode, "both"))
		store::Pool<int, long>::drain(context);
	ibv_close_device(context);
	/* Naming the frames must leave the program no child. */
	return waitpid(-1, nullptr, WNOHANG | __WALL) < 0 ? 0 : 3;
}
