/*
 * gateway.c
 *		A mock payment gateway: a process with a ledger of its own.
 *
 * It charges as often as it is asked to, with two exceptions that real ones
 * have too.  It recognizes a repeated downstream key, and a reconciler can
 * cancel earlier attempts, so that a stalled owner cannot charge after its
 * key was settled as "nothing happened".
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "harness.h"

#define MAX_KEYS (1 << 24)

typedef struct Request
{
	bool settle;
	Event sender;
	char downstream_key[UUID_SIZE];
} Request;

typedef struct Account
{
	int64_t charged_life;
	int64_t settled_life; /* attempts before this one are cancelled */
	int settled_attempt;
	char downstream_key[UUID_SIZE];
} Account;

static const struct sockaddr_un address = {.sun_family = AF_UNIX,
										   .sun_path = "gateway.socket"};
static int listener;

void
gateway_listen(void)
{
	listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (listener < 0 ||
		bind(listener, (const struct sockaddr *) &address, sizeof(address)) ||
		listen(listener, SOMAXCONN))
		die("could not open the gateway");
}

/* Returns whether the money has moved. */
static bool
serve(const Request *request, Account *account, FILE *ledger)
{
	const Event *sender = &request->sender;

	if (sender->life < account->settled_life ||
		(sender->life == account->settled_life &&
		 sender->attempt < account->settled_attempt))
		return false;

	if (request->settle)
	{
		account->settled_life = sender->life;
		account->settled_attempt = sender->attempt;
		return account->charged_life == sender->life;
	}

	if (request->downstream_key[0] == '\0' ||
		strcmp(request->downstream_key, account->downstream_key) != 0)
	{
		fprintf(ledger, "%d,%" PRId64 ",%" PRId64 "\n", sender->key,
				sender->life, now_us());
		if (fflush(ledger) != 0)
			die("could not write the ledger");
	}
	account->charged_life = sender->life;
	memcpy(account->downstream_key, request->downstream_key, UUID_SIZE);
	return true;
}

void
run_gateway(void)
{
	Account *accounts = calloc(MAX_KEYS, sizeof(Account));
	FILE *ledger = fopen("ledger.csv", "w");

	if (accounts == NULL || ledger == NULL)
		die("could not start the gateway");
	for (;;)
	{
		Request request;
		int peer = accept(listener, NULL, NULL);

		if (peer < 0)
			die("could not accept a client");
		/* The client may be killed before it asks, or before it hears. */
		if (recv(peer, &request, sizeof(request), MSG_WAITALL) ==
			sizeof(request))
		{
			bool moved;

			if (request.sender.key >= MAX_KEYS)
				die("too many keys");
			moved = serve(&request, &accounts[request.sender.key], ledger);
			send(peer, &moved, sizeof(moved), MSG_NOSIGNAL);
		}
		close(peer);
	}
}

static bool
ask(const Request *request)
{
	int peer = socket(AF_UNIX, SOCK_STREAM, 0);
	bool moved;

	if (peer < 0 ||
		connect(peer, (const struct sockaddr *) &address, sizeof(address)) ||
		write(peer, request, sizeof(*request)) != sizeof(*request) ||
		read(peer, &moved, sizeof(moved)) != sizeof(moved))
		die("could not reach the gateway");
	close(peer);
	return moved;
}

/* Charge, unless this attempt was cancelled.  downstream_key may be empty. */
bool
gateway_charge(const Event *owner, const char *downstream_key)
{
	Request request = {.sender = *owner};

	snprintf(request.downstream_key, UUID_SIZE, "%s", downstream_key);
	return ask(&request);
}

/* Cancel the earlier attempts, and tell whether one of them had charged. */
bool
gateway_settle(const Event *reconciler)
{
	return ask(&(Request){.settle = true, .sender = *reconciler});
}
