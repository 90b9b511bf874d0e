/* Asks peers for the descriptors that reach their memory, and gives them ours. */
#include "memory/exchange.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "base/clock.h"
#include "base/lifecycle.h"
#include "fabric/service.h"
#include "memory/message.h"
#include "memory/owner_copy.h"
#include "memory/pool.h"

#define ASK_AGAIN (10 * VB_MILLISECOND)
#define FIRST_RESEND VB_MILLISECOND
#define LAST_RESEND (256 * VB_MILLISECOND)
#define NO_DESCRIPTORS ((struct vb_descriptors){ { 0 }, { 0 } })

enum {
	FAILURES_IN_A_PASS = 8
};

/* A message that found its receiver's socket full, or not open yet. */
struct unsent {
	struct vb_list node;
	vb_pid to;
	struct vb_message message;
};

static void read_messages(struct vb_watch *watch);
static void resend(struct vb_timer *timer);
static void wake_self(struct vb_timer *timer);

/* The peers' lock covers all of this. */
static struct vb_watch message_socket = { .ready = read_messages };
static struct vb_timer resender = { .fire = resend }, retrier = { .fire = wake_self };
static struct vb_list outbox = VB_LIST_INIT(outbox);
static uint64_t resend_delay;
static struct vb_descriptor own_memory;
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

struct vb_descriptors vb_exchange_own_descriptors(void)
{
	return (struct vb_descriptors){ own_memory, vb_pool_descriptor() };
}

static bool has_changed_user(vb_pid id)
{
	return atomic_load(&vb_process_get(id)->has_changed_user);
}

/*
 * /proc/self/mem opens all of our memory, so it goes only to a process that the kernel would allow
 * to debug us.
 */
static bool may_have_our_memory(vb_pid id)
{
	return !has_changed_user(vb_self) && !has_changed_user(id) && prctl(PR_GET_DUMPABLE) == 1 &&
	       vb_message_socket_is_our_users(id);
}

static struct vb_descriptors descriptors_for(vb_pid to, vb_pid subject)
{
	struct vb_descriptors given = NO_DESCRIPTORS;
	const struct vb_peer *exporter = subject == vb_self ? NULL : vb_peer_get(subject);

	if (exporter)
		given.pool = exporter->descriptors.pool;
	if (subject == vb_self)
		given.pool = vb_pool_descriptor();
	if (subject == vb_self && may_have_our_memory(to))
		given.memory = own_memory;
	return given;
}

void vb_memory_before_changing_user(void)
{
	if (!vb_self)
		return;
	atomic_store(&vb_process_get(vb_self)->has_changed_user, true);
	vb_peers_close_memories();
}

/* Returns false if the message was not sent and its receiver is still alive. */
static bool try_send(vb_pid to, struct vb_message message)
{
	return !vb_process_alive(to) ||
	       vb_message_send(message_socket.descriptor, to, message,
			       message.kind == VB_MESSAGE_GIVE
				       ? descriptors_for(to, message.subject)
				       : NO_DESCRIPTORS);
}

static void send_or_queue(vb_pid to, struct vb_message message)
{
	struct unsent *unsent;

	if (try_send(to, message) || !(unsent = malloc(sizeof(*unsent))))
		return;
	*unsent = (struct unsent){ .to = to, .message = message };
	vb_list_append(&outbox, &unsent->node);
	resend_delay = FIRST_RESEND;
	vb_timer_arm(&resender, vb_now() + resend_delay);
}

/*
 * When hundreds of processes meet at once, most sockets are full, and trying them all would keep
 * their readers off the CPU. So a pass ends early, and the next begins with the other messages.
 */
static void resend(struct vb_timer *timer)
{
	struct vb_list failed = VB_LIST_INIT(failed), *node;
	unsigned failures = 0;

	vb_peers_lock();
	while (failures < FAILURES_IN_A_PASS && (node = vb_list_take(&outbox))) {
		struct unsent *unsent = vb_container_of(node, struct unsent, node);

		if (try_send(unsent->to, unsent->message)) {
			free(unsent);
		} else {
			vb_list_append(&failed, node);
			failures++;
		}
	}
	while ((node = vb_list_take(&failed)))
		vb_list_append(&outbox, node);
	resend_delay = VB_MIN(resend_delay * 2, LAST_RESEND);
	if (!vb_list_empty(&outbox))
		vb_timer_arm(timer, vb_now() + resend_delay);
	vb_peers_unlock();
}

static void keep_if_missing(struct vb_descriptor *kept, struct vb_descriptor *offered)
{
	if (!vb_descriptor_is_set(*kept)) {
		*kept = *offered;
		*offered = (struct vb_descriptor){ 0 };
	}
}

/* Returns whether a request was waiting for them. */
static bool take_descriptors(vb_pid subject, struct vb_descriptors *enclosed)
{
	struct vb_peer *peer = vb_peer_get(subject);

	if (!peer)
		return false;

	bool awaited = peer->asked_at && !peer->known;

	/*
	 * A process that has changed its user keeps no peer's memory, even if it was sent before
	 * that.
	 */
	if (!has_changed_user(vb_self))
		keep_if_missing(&peer->descriptors.memory, &enclosed->memory);
	keep_if_missing(&peer->descriptors.pool, &enclosed->pool);
	vb_peer_know(peer);
	return awaited;
}

static void read_messages(struct vb_watch *watch)
{
	struct vb_descriptors enclosed = NO_DESCRIPTORS;
	struct vb_message message;
	bool awaited = false;

	/*
	 * Receive under the lock, so that a forked child knows of every descriptor that it
	 * inherits.
	 */
	vb_peers_lock();

	bool received = vb_message_receive(watch->descriptor, &message, &enclosed);

	/* An answer that is lost is asked for again. */
	if (received && message.kind == VB_MESSAGE_ASK)
		try_send(message.sender, (struct vb_message){ .kind = VB_MESSAGE_GIVE,
							      .subject = message.subject });
	else if (received && message.kind == VB_MESSAGE_GIVE)
		awaited = take_descriptors(message.subject, &enclosed);
	vb_descriptor_close(&enclosed.memory);
	vb_descriptor_close(&enclosed.pool);
	vb_peers_unlock();
	if (awaited)
		vb_process_wake(vb_self);
	if (received && message.kind == VB_MESSAGE_ENDED)
		on_ended(message.address, message.serial);
	if (received && message.kind == VB_MESSAGE_COPY)
		vb_owner_copy_serve();
}

static int open_message_socket(void)
{
	message_socket.descriptor = vb_message_socket_open();
	if (!vb_descriptor_is_set(message_socket.descriptor))
		return errno == ENOSPC ? ENOMEM : errno;

	int err = vb_service_watch(&message_socket);

	if (err) {
		vb_descriptor_close(&message_socket.descriptor);
		return err;
	}
	own_memory = vb_descriptor_keep(open("/proc/thread-self/mem", O_RDWR | O_CLOEXEC));
	is_open = true;
	return 0;
}

int vb_exchange_open(void (*ended)(uint64_t address, uint64_t serial))
{
	int err = 0;

	vb_peers_lock();
	if (!is_open) {
		on_ended = ended;
		err = open_message_socket();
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
	send_or_queue(owner, (struct vb_message){ .kind = VB_MESSAGE_ENDED,
						  .address = address,
						  .serial = serial });
	vb_peers_unlock();
}

bool vb_exchange_tell_copy(vb_pid owner)
{
	return try_send(owner, (struct vb_message){ .kind = VB_MESSAGE_COPY });
}

void vb_memory_introduce(vb_pid id)
{
	if (!id || id == vb_self || (!is_open && vb_memory_attach()))
		return;
	vb_peers_lock();

	struct vb_peer *peer = vb_peer_get(id);

	if (peer && !peer->introduced) {
		peer->introduced = true;
		send_or_queue(id,
			      (struct vb_message){ .kind = VB_MESSAGE_GIVE, .subject = vb_self });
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
		try_send(source,
			 (struct vb_message){ .kind = VB_MESSAGE_ASK, .subject = owner->id });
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
	else if (region->owner == vb_self)
		*descriptors = vb_exchange_own_descriptors();
	else if ((*owner)->known)
		*descriptors = (*owner)->descriptors;
	else
		err = ask(*owner, region);
	vb_peers_unlock();
	return err;
}

static void close_and_unlock(bool forked)
{
	is_open = false;
	vb_descriptor_close(&message_socket.descriptor);
	vb_descriptor_close(&own_memory);
	for (struct vb_list *node; (node = vb_list_take(&outbox));)
		free(vb_container_of(node, struct unsent, node));
	vb_peers_forget(forked);
	vb_peers_unlock();
}

static void forget_parent(void)
{
	close_and_unlock(true);
}

static void leave(void)
{
	vb_peers_lock();
	close_and_unlock(false);
}

__attribute__((constructor)) static void install_hooks(void)
{
	vb_lifecycle_register(VB_ROOM_DESCRIPTORS,
			      &(struct vb_lifecycle_hooks){ vb_peers_lock, vb_peers_unlock,
							    forget_parent, leave });
}
