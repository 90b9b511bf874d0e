/*
 * The processes of the soak. Each calls the others, serves their calls, and lends them memory. A
 * worker has a seat, which a successor takes when it has been killed.
 */
#pragma once

#include "support/harness.h"

#include <stdatomic.h>

enum {
	SEATS = 5,
	SURVIVORS = 2, /* the first seats, whose workers are never killed */
	LONGEST_MESSAGE = 20000,
};

enum activity {
	JOINING,
	REGISTERING,
	CONNECTING,
	POSTING,
	POLLING,
	IMPORTING,
	DESTROYING,
	ACTIVITIES
};

/* A worker: its seat, and above that a count of the seat's workers. */
typedef uint32_t worker_id;

/* What all processes share, apart from Verbena. */
struct board {
	struct seat {
		_Atomic worker_id worker; /* changes once it has been killed */
		_Atomic worker_id doomed; /* the last that was about to be */
		_Atomic enum activity doing;
		_Atomic unsigned calm_calls, calm_loans; /* begun in the calm, and finished */
		atomic_bool is_idle;
		int inbox[2];
	} seats[SEATS];
	atomic_bool is_calm;	/* nobody is killed any more */
	atomic_bool is_closing; /* nothing new is begun */
	_Atomic uint64_t requests, errors, imports;
};

extern struct board *board;
extern worker_id self;

/* What a worker has for all its life. */
struct home {
	struct ibv_pd *pd;
	struct ibv_srq *srq;
	struct ibv_cq *arrivals;
};

/* Memory of a random size and kind, filled from `seed`. */
struct buffer {
	uint8_t *mapping, *bytes;
	size_t mapped, size;
	uint64_t seed;
};

struct letter {
	enum {
		CALL,
		ANSWER,
		HANG_UP,
		LOAN,
		LOAN_RETURNED
	} kind;
	worker_id from, to;
	struct address address;
	uint64_t size, seed;
	uint32_t pd_handle, mr_handle;
	bool is_calm;
	bool is_whole; /* no request failed, so `digest` and `messages` are right */
	uint64_t digest;
	uint32_t messages;
	int fd;
};

void work(struct peer *supervisor, const void *id);

/* fate.c */
void choose_fate(void);
void begin(enum activity activity);
bool is_dead(worker_id worker);
bool is_doomed(worker_id worker);

/* Fails the test unless a kill explains the error, on a connection with `other`. */
void excuse(enum ibv_wc_status status, worker_id other);

/* letters.c */
void send_letter(worker_id to, struct letter letter);
bool receive_letter(unsigned seat, struct letter *letter);

/* parts.c */
struct buffer buffer_make(size_t size);
void buffer_free(struct buffer buffer);
uint64_t digest_of(const uint8_t *bytes, size_t size);
struct endpoint *endpoint_on(struct endpoint_options options, struct buffer buffer);
void endpoint_connect(struct endpoint *endpoint, struct address remote, bool is_calm);
void endpoint_close(struct endpoint *endpoint);

/* Each step returns whether anything is still going on with that seat. */

/* caller.c */
bool step_call(const struct home *home, unsigned seat);
void take_answer(const struct letter *letter);

/* server.c */
void open_server(struct home *home);
void poll_arrivals(const struct home *home);
bool step_session(const struct home *home, unsigned seat);
void take_call(const struct home *home, const struct letter *letter);
void take_hang_up(const struct home *home, const struct letter *letter);

/* loans.c */
bool step_loan(unsigned seat);
void take_loan(const struct letter *letter);
void take_returned_loan(const struct letter *letter);

/* leftovers.c: nothing is left, here or in the fabric, but what `users` live processes need. */
void expect_no_leftovers(struct ibv_context *context, unsigned users);
