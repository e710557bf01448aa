/*
 * flow_redis.c
 *		The Redis pattern: SET NX, the unprotected payment, then SET.
 */
#include <hiredis/hiredis.h>

#include "driver.h"

/* Frees a reply, which must be the OK of a SET that stored its value. */
static void
require_stored(const redisContext *redis, redisReply *reply)
{
	if (reply == NULL)
		errx(1, "Redis: %s", redis->errstr);
	if (reply->type != REDIS_REPLY_STATUS)
		errx(1, "Redis: %s", reply->str ? reply->str : "the key exists");
	freeReplyObject(reply);
}

static void
connect_redis(Worker *worker)
{
	if (worker->load->redis_socket == NULL)
		errx(2, "this flow needs --redis SOCKET");
	worker->redis = redisConnectUnix(worker->load->redis_socket);
	if (worker->redis == NULL || worker->redis->err)
		errx(1, "cannot connect to Redis at %s", worker->load->redis_socket);
}

Outcome
serve_redis(Worker *worker, const Request *request)
{
	/* This happens while the worker warms up. */
	if (worker->redis == NULL)
		connect_redis(worker);

	require_stored(worker->redis,
				   redisCommand(worker->redis, "SET %s:%s %b NX EX 60", SCOPE,
								request->key, request->fingerprint,
								sizeof request->fingerprint));
	serve_unprotected(worker, request);
	require_stored(worker->redis,
				   redisCommand(worker->redis, "SET %s:%s %b%d%b EX 86400",
								SCOPE, request->key, request->fingerprint,
								sizeof request->fingerprint, STATUS,
								request->response, sizeof request->response));
	return ACQUIRED;
}
