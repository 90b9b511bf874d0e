/* How workers arrange things. A seat's inbox outlives its workers. */
#include "soak/worker.h"

#include <unistd.h>

void send_letter(worker_id to, struct letter letter)
{
	letter.from = self;
	letter.to = to;
	send_with_descriptor(board->seats[to % SEATS].inbox[1], &letter, sizeof(letter),
			     letter.kind == LOAN ? letter.fd : -1);
}

bool receive_letter(unsigned seat, struct letter *letter)
{
	const int inbox = board->seats[seat].inbox[0];

	while (readable_within(inbox, 0)) {
		int fd = receive_with_descriptor(inbox, letter, sizeof(*letter));

		letter->fd = fd;
		if (!is_dead(letter->to))
			return true;
		if (fd >= 0)
			close(fd);
	}
	return false;
}
