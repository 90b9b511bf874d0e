/* Programs for ThreadSanitizer. Those whose name begins with "race" have one, on `plain`. */
#include <arpa/inet.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ends.h"

static struct ibv_pd *pd;
static struct end a, b;
static volatile int plain;

static void make_pair(struct end *one, struct end *other, struct ibv_srq *srq)
{
	*one = make_end(pd, REMOTE, NULL);
	*other = make_end(pd, REMOTE, srq);
	connect_to(one, other->qp->qp_num);
	connect_to(other, one->qp->qp_num);
}

static void begin(void)
{
	pd = open_pd();
	make_pair(&a, &b, NULL);
}

static void finish(void)
{
	free_end(&a);
	free_end(&b);
	close_pd(pd);
}

static pthread_t start(void *(*body)(void *))
{
	pthread_t thread;

	require(!pthread_create(&thread, NULL, body, NULL));
	return thread;
}

/* The SEND comes first and has to wait, so the service thread carries it. */
static void exchange(const struct end *from, const struct end *to, int round)
{
	uint32_t length = round % 2 ? SIZE : 200;

	memset(from->bytes, round, length);
	post_send(from, length);
	post_receive(to, length);
	usleep(1000);
	await_completion(from);
	await_completion(to);
	require(!memcmp(from->bytes, to->bytes, length));
	memset(to->bytes, 0, length);
}

static void refill(void)
{
	begin();
	for (int round = 0; round < 10; round++)
		exchange(&a, &b, round);
	finish();
}

static void *use_own_pairs(void *unused)
{
	for (int round = 0; round < 4; round++) {
		struct end one, other;

		make_pair(&one, &other, NULL);
		exchange(&one, &other, round);
		free_end(&one);
		free_end(&other);
	}
	return unused;
}

static void churn(void)
{
	pd = open_pd();

	pthread_t thread = start(use_own_pairs);

	use_own_pairs(NULL);
	pthread_join(thread, NULL);
	close_pd(pd);
}

static void *poll_send(void *unused)
{
	await_completion(&a);
	plain++;
	memset(a.bytes, 0, SIZE);
	return unused;
}

static void *poll_receive(void *unused)
{
	await_completion(&b);
	plain++;
	return unused;
}

static void *iterate_receive(void *unused)
{
	while (ibv_start_poll(b.cq, &(struct ibv_poll_cq_attr){ 0 }))
		sched_yield();
	ibv_end_poll(b.cq);
	plain++;
	return unused;
}

static void hand_over(void *(*poller)(void *))
{
	pthread_t thread = start(poller);

	post_receive(&b, SIZE);
	plain++;
	memset(a.bytes, 1, SIZE);
	post_send(&a, SIZE);
	pthread_join(thread, NULL);
}

static void completions(void)
{
	begin();
	hand_over(poll_send);
	await_completion(&b);
	hand_over(poll_receive);
	finish();
}

static void builders(void)
{
	begin();

	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);
	pthread_t thread = start(iterate_receive);

	post_receive(&b, SIZE);
	plain++;
	ibv_wr_start(qp);
	ibv_wr_send(qp);
	ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)a.bytes, SIZE);
	require(!ibv_wr_complete(qp));
	pthread_join(thread, NULL);
	finish();
}

static void shared_queue(void)
{
	pd = open_pd();

	struct ibv_srq *srq =
		ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1, 0 } });

	make_pair(&a, &b, srq);

	pthread_t thread = start(poll_receive);

	post_send(&a, SIZE);
	plain++;
	post_receive(&b, SIZE);
	pthread_join(thread, NULL);
	free_end(&a);
	free_end(&b);
	require(!ibv_destroy_srq(srq));
	close_pd(pd);
}

/* Relaxed, so that it decides which thread goes first without ordering them. */
static atomic_bool has_gone_first;

static void go_first(void)
{
	atomic_store_explicit(&has_gone_first, true, memory_order_relaxed);
}

static void go_second(void)
{
	while (!atomic_exchange_explicit(&has_gone_first, false, memory_order_relaxed))
		usleep(100);
}

static void *take_event(void *channel)
{
	struct ibv_cq *cq;
	void *context;

	require(!ibv_get_cq_event(channel, &cq, &context));
	go_first();
	plain++;
	ibv_ack_cq_events(cq, 1);
	return NULL;
}

static void events(void)
{
	pthread_t thread;

	begin();
	require(!pthread_create(&thread, NULL, take_event, a.channel));
	require(!ibv_req_notify_cq(cq_of(&a), 0));
	post_receive(&b, SIZE);
	plain++;
	post_send(&a, SIZE);
	go_second();
	free_end(&a);
	plain++;
	pthread_join(thread, NULL);
	free_end(&b);
	close_pd(pd);
}

static void cancel(void)
{
	pthread_t thread;

	begin();
	require(!pthread_create(&thread, NULL, take_event, a.channel));
	usleep(20000);
	pthread_cancel(thread);
	pthread_join(thread, NULL);
	finish();
}

static volatile sig_atomic_t has_rung;

static void ring(int number)
{
	has_rung = number;
}

static void interrupt(void)
{
	struct ibv_cq *cq;
	void *context;

	begin();
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = ring }, NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 10000 }, { 0, 10000 } }, NULL);
	while (!has_rung)
		require(ibv_get_cq_event(a.channel, &cq, &context));
	setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL);
	finish();
}

static void child(void)
{
	int status;

	begin();
	if (!fork()) {
		refill();
		_exit(0);
	}
	require(wait(&status) > 0 && !status);
	finish();
}

static struct rdma_event_channel *listening;

static struct rdma_cm_id *expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	require(!rdma_get_cm_event(channel, &event) && event->event == type);

	struct rdma_cm_id *id = event->id;

	rdma_ack_cm_event(event);
	return id;
}

static void give_qp(struct rdma_cm_id *id)
{
	require(!rdma_create_qp(
		id, NULL,
		&(struct ibv_qp_init_attr){ .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC }));
}

static void *serve(void *unused)
{
	struct rdma_cm_id *id = expect(listening, RDMA_CM_EVENT_CONNECT_REQUEST);

	plain++;
	give_qp(id);
	require(!rdma_accept(id, NULL));
	expect(listening, RDMA_CM_EVENT_ESTABLISHED);
	require(!rdma_disconnect(id));
	expect(listening, RDMA_CM_EVENT_DISCONNECTED);
	rdma_destroy_qp(id);
	rdma_destroy_id(id);
	return unused;
}

static void connection(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr = { htonl(INADDR_LOOPBACK) } };
	struct rdma_event_channel *calling = rdma_create_event_channel();
	struct rdma_cm_id *listener, *id;

	listening = rdma_create_event_channel();
	require(!rdma_create_id(listening, &listener, NULL, RDMA_PS_TCP));
	require(!rdma_bind_addr(listener, (void *)&address) && !rdma_listen(listener, 1));
	address.sin_port = rdma_get_src_port(listener);

	pthread_t thread = start(serve);

	require(!rdma_create_id(calling, &id, NULL, RDMA_PS_TCP));
	require(!rdma_resolve_addr(id, NULL, (void *)&address, 5000));
	expect(calling, RDMA_CM_EVENT_ADDR_RESOLVED);
	require(!rdma_resolve_route(id, 5000));
	expect(calling, RDMA_CM_EVENT_ROUTE_RESOLVED);
	give_qp(id);
	plain++;
	require(!rdma_connect(id, NULL));
	expect(calling, RDMA_CM_EVENT_ESTABLISHED);
	plain++;
	expect(calling, RDMA_CM_EVENT_DISCONNECTED);
	rdma_disconnect(id);
	pthread_join(thread, NULL);
	rdma_destroy_qp(id);
	rdma_destroy_id(id);
	rdma_destroy_id(listener);
	rdma_destroy_event_channel(calling);
	rdma_destroy_event_channel(listening);
}

static void *write_then_use_verbs(void *unused)
{
	plain++;
	use_own_pairs(NULL);
	go_first();
	return unused;
}

/* Every kind of verb lies between the two writes, on one PD. */
static void race_around_verbs(void)
{
	pd = open_pd();

	pthread_t thread = start(write_then_use_verbs);

	go_second();
	use_own_pairs(NULL);
	plain++;
	pthread_join(thread, NULL);
	close_pd(pd);
}

static void *post_then_write(void *unused)
{
	post_send(&a, SIZE);
	plain++;
	go_first();
	return unused;
}

static void race_after_posting(void)
{
	begin();
	post_receive(&b, SIZE);

	pthread_t thread = start(post_then_write);

	go_second();
	poll_send(NULL);
	pthread_join(thread, NULL);
	finish();
}

int main(int count, char **arguments)
{
	require(count > 1);
	return run_scenarios(arguments, (const struct scenario[]){
						{ "refill", refill },
						{ "churn", churn },
						{ "completions", completions },
						{ "builders", builders },
						{ "shared-queue", shared_queue },
						{ "events", events },
						{ "cancel", cancel },
						{ "interrupt", interrupt },
						{ "child", child },
						{ "connection", connection },
						{ "race-around-verbs", race_around_verbs },
						{ "race-after-posting", race_after_posting },
						{ NULL, NULL },
					});
}
