/*
 * Everything that a black-box verbs test needs:
 *
 *	TEST(a_send_arrives)
 *	{
 *		struct endpoint *a = ENDPOINT(), *b = ENDPOINT(.depth = 4);
 *
 *		connect_pair(a, b);
 *		post_receive(b, 8);
 *		post_op(a, IBV_WR_SEND, 8);
 *		expect_receive(b, IBV_WC_SUCCESS);
 *	}
 *
 * A main() that calls run_suite() is supplied, unless the file has its own.
 * Whatever the harness makes is released when the test ends. Its names carry no vb_ prefix, so
 * that they cannot clash with the product's.
 */
#pragma once

#include "support/descriptors.h"
#include "support/endpoint.h"
#include "support/expect.h"
#include "support/objects.h"
#include "support/peer.h"
#include "support/random.h"
#include "support/runner.h"
#include "support/threads.h"
#include "support/waiting.h"
#include "support/work.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
