#include "memory/exchange.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/fork.h"
#include "fabric/service.h"
#include "memory/letter.h"
#include "memory/pool.h"

#define ASK_AGAIN (10 * VB_MILLISECOND)
#define FIRST_RESEND VB_MILLISECOND
#define LAST_RESEND (256 * VB_MILLISECOND)
#define NO_DESCRIPTORS ((struct vb_descriptors){ -1, -1 })

/* A letter that found its receiver's socket full, or not open yet. */
struct unsent {
	struct vb_list node;
	vb_pid to;
	struct vb_letter letter;
};

static void read_letters(struct vb_watch *watch);
static void resend(struct vb_timer *timer);
static void wake_self(struct vb_timer *timer);

/* The peers' lock covers all of this. */
static struct vb_watch letterbox = { .fd = -1, .ready = read_letters };
static struct vb_timer resender = { .fire = resend }, retrier = { .fire = wake_self };
static struct vb_list outbox = VB_LIST_INIT(outbox);
static uint64_t resend_delay;
static int own_memory = -1;
static void (*on_ended)(uint64_t address, uint64_t serial);
static atomic_bool is_open;

static void wake_self(struct vb_timer *timer VB_UNUSED)
{
	vb_process_wake(vb_self);
}

void vb_exchange_retry_in(uint64_t delay)
{
	vb_timer_arm(&retrier, vb_now() + delay);
}

static struct vb_descriptors descriptors_of(vb_pid id)
{
	if (id == vb_self)
		return (struct vb_descriptors){ own_memory, vb_pool_fd() };

	struct vb_peer *peer = vb_peer_get(id);

	return peer ? peer->descriptors : NO_DESCRIPTORS;
}

/* False if it is worth trying again. */
static bool try_send(vb_pid to, struct vb_letter letter)
{
	return !vb_process_alive(to) ||
	       vb_letter_send(letterbox.fd, to, letter,
			      letter.kind == VB_LETTER_GIVE ? descriptors_of(letter.subject)
							    : NO_DESCRIPTORS);
}

static void send_surely(vb_pid to, struct vb_letter letter)
{
	struct unsent *unsent;

	if (try_send(to, letter) || !(unsent = malloc(sizeof(*unsent))))
		return;
	*unsent = (struct unsent){ .to = to, .letter = letter };
	vb_list_append(&outbox, &unsent->node);
	resend_delay = FIRST_RESEND;
	vb_timer_arm(&resender, vb_now() + resend_delay);
}

static void resend(struct vb_timer *timer)
{
	vb_peers_lock();
	vb_list_for_each(node, &outbox) {
		struct unsent *unsent = vb_container_of(node, struct unsent, node);

		if (try_send(unsent->to, unsent->letter)) {
			vb_list_remove(node);
			free(unsent);
		}
	}
	resend_delay = VB_MIN(resend_delay * 2, LAST_RESEND);
	if (!vb_list_empty(&outbox))
		vb_timer_arm(timer, vb_now() + resend_delay);
	vb_peers_unlock();
}

static void keep_if_missing(int *kept, int *offered)
{
	if (*kept < 0) {
		*kept = *offered;
		*offered = -1;
	}
}

/* Returns whether a request was waiting for them. */
static bool take_descriptors(vb_pid subject, struct vb_descriptors *enclosed)
{
	struct vb_peer *peer = vb_peer_get(subject);

	if (!peer)
		return false;

	bool awaited = peer->asked_at && !peer->known;

	keep_if_missing(&peer->descriptors.memory, &enclosed->memory);
	keep_if_missing(&peer->descriptors.pool, &enclosed->pool);
	vb_peer_know(peer);
	return awaited;
}

static void read_letters(struct vb_watch *watch)
{
	struct vb_descriptors enclosed = NO_DESCRIPTORS;
	struct vb_letter letter;
	bool awaited = false;

	/* Within the lock, so that a forked child knows of every descriptor that it inherits. */
	vb_peers_lock();

	bool received = vb_letter_receive(watch->fd, &letter, &enclosed);

	/* An answer that is lost is asked for again. */
	if (received && letter.kind == VB_LETTER_ASK)
		try_send(letter.sender,
			 (struct vb_letter){ .kind = VB_LETTER_GIVE, .subject = letter.subject });
	else if (received && letter.kind == VB_LETTER_GIVE)
		awaited = take_descriptors(letter.subject, &enclosed);
	vb_close(&enclosed.memory);
	vb_close(&enclosed.pool);
	vb_peers_unlock();
	if (awaited)
		vb_process_wake(vb_self);
	if (received && letter.kind == VB_LETTER_ENDED)
		on_ended(letter.address, letter.serial);
}

static int open_letterbox(void)
{
	letterbox.fd = vb_letterbox_open();
	if (letterbox.fd < 0)
		return errno == ENOSPC ? ENOMEM : errno;

	int err = vb_service_watch(&letterbox);

	if (err) {
		vb_close(&letterbox.fd);
		return err;
	}
	own_memory = open("/proc/self/mem", O_RDWR | O_CLOEXEC);
	is_open = true;
	return 0;
}

int vb_exchange_open(void (*ended)(uint64_t address, uint64_t serial))
{
	int err = 0;

	vb_peers_lock();
	if (!is_open) {
		on_ended = ended;
		err = open_letterbox();
	}
	vb_peers_unlock();
	return err;
}

bool vb_exchange_is_open(void)
{
	return is_open;
}

void vb_exchange_tell_ended(vb_pid owner, uint64_t address, uint64_t serial)
{
	vb_peers_lock();
	send_surely(owner, (struct vb_letter){
				   .kind = VB_LETTER_ENDED, .address = address, .serial = serial });
	vb_peers_unlock();
}

void vb_memory_introduce(vb_pid id)
{
	if (!id || id == vb_self || (!is_open && vb_memory_attach()))
		return;
	vb_peers_lock();

	struct vb_peer *peer = vb_peer_get(id);

	if (peer && !peer->introduced) {
		peer->introduced = true;
		send_surely(id, (struct vb_letter){ .kind = VB_LETTER_GIVE, .subject = vb_self });
	}
	vb_peers_unlock();
}

/* Who can give us the owner's descriptors; 0 if nobody. */
static vb_pid source_of(const struct vb_region *region)
{
	if (vb_process_alive(region->owner))
		return region->owner;
	for (size_t i = 0; i < VB_REGION_KEEPERS; i++) {
		vb_pid keeper = region->keepers[i];

		if (keeper && keeper != vb_self && vb_process_alive(keeper))
			return keeper;
	}
	return 0;
}

static int ask(struct vb_peer *owner, const struct vb_region *region)
{
	vb_pid source = source_of(region);
	uint64_t now = vb_now();

	if (!source)
		return ESRCH;
	if (!owner->asked_at || now - owner->asked_at >= ASK_AGAIN) {
		owner->asked_at = now;
		try_send(source, (struct vb_letter){ .kind = VB_LETTER_ASK, .subject = owner->id });
	}
	vb_exchange_retry_in(ASK_AGAIN);
	return EAGAIN;
}

int vb_exchange_reach(const struct vb_region *region, struct vb_peer **owner,
		      struct vb_descriptors *descriptors)
{
	int err = is_open ? 0 : vb_memory_attach();

	if (err)
		return ENOMEM;
	vb_peers_lock();
	*owner = vb_peer_get(region->owner);
	if (!*owner)
		err = ENOMEM;
	else if (region->owner == vb_self || (*owner)->known)
		*descriptors = descriptors_of(region->owner);
	else
		err = ask(*owner, region);
	vb_peers_unlock();
	return err;
}

static void forget_parent(void)
{
	is_open = false;
	vb_close(&letterbox.fd);
	vb_close(&own_memory);
	for (struct vb_list *node; (node = vb_list_take(&outbox));)
		free(vb_container_of(node, struct unsent, node));
	vb_peers_forget();
	vb_peers_unlock();
}

__attribute__((constructor)) static void handle_forks(void)
{
	vb_fork_register(
		VB_FORK_DESCRIPTORS,
		&(struct vb_fork_hooks){ vb_peers_lock, vb_peers_unlock, forget_parent, NULL });
}
