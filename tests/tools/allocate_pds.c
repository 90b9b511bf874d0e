/* Allocates 64 PDs, and prints a line with '.' for each success and 'x' for each failure. */
#include <infiniband/verbs.h>
#include <stdio.h>

int main(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices ? ibv_open_device(devices[0]) : NULL;

	if (!context)
		return 1;
	for (int i = 0; i < 64; i++) {
		struct ibv_pd *pd = ibv_alloc_pd(context);

		putchar(pd && !ibv_dealloc_pd(pd) ? '.' : 'x');
	}
	putchar('\n');
	ibv_free_device_list(devices);
	return ibv_close_device(context);
}
