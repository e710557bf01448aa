/*
 * proxy.c
 *		The relay of proxy.h: a thread, on a Unix socket of its own.
 */
#include <arpa/inet.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "proxy.h"
#include "support.h"

static pthread_t thread;
static char directory[80];
static int listener;
static int backend_pid;
static atomic_int allowed[2]; /* by direction; negative is no limit */
static atomic_int round_trips;
static atomic_bool was_cut;

static struct sockaddr_un
socket_in(const char *folder)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};

	snprintf(address.sun_path, sizeof(address.sun_path), "%s/.s.PGSQL.%s",
			 folder, getenv("PGPORT"));
	return address;
}

/* A message is a type byte, except for the very first, and a length. */
static bool
relay_message(int from, int to, Direction direction, size_t type_length)
{
	char message[65536];
	size_t header = type_length + 4;
	uint32_t length;

	if (recv(from, message, header, MSG_WAITALL) != (ssize_t) header)
		return false;
	memcpy(&length, message + type_length, 4);
	length = ntohl(length) - 4;
	ck_assert_uint_le(length, sizeof(message) - header);
	if (length > 0 &&
		recv(from, message + header, length, MSG_WAITALL) != (ssize_t) length)
		return false;

	if (allowed[direction] == 0)
	{
		was_cut = true;
		return false;
	}
	allowed[direction]--;
	return send(to, message, header + length, MSG_NOSIGNAL) > 0;
}

static void
relay_connection(int client)
{
	struct sockaddr_un address = socket_in(getenv("PGHOST"));
	int server = socket(AF_UNIX, SOCK_STREAM, 0);
	struct pollfd sources[2] = {
		[TO_SERVER] = {client, POLLIN, 0}, [TO_CLIENT] = {server, POLLIN, 0}};
	Direction last = TO_SERVER;
	bool open =
		connect(server, (struct sockaddr *) &address, sizeof(address)) == 0 &&
		relay_message(client, server, TO_SERVER, 0);

	/*
	 * All that the client has written goes first, so it can only speak after
	 * the server if it waited for the server: that is a round trip.
	 */
	while (open && poll(sources, 2, -1) > 0)
	{
		Direction now = sources[TO_SERVER].revents ? TO_SERVER : TO_CLIENT;

		if (now == TO_SERVER && last == TO_CLIENT)
			round_trips++;
		last = now;
		open = relay_message(sources[now].fd, sources[!now].fd, now, 1);
	}
	close(client);
	close(server);
}

/* One connection after another, until the listener is shut down. */
static void *
relay(void *arg)
{
	int client;

	while ((client = accept(listener, NULL, NULL)) >= 0)
		relay_connection(client);
	return arg;
}

void
proxy_connect(unsigned flags)
{
	char options[100];
	struct sockaddr_un address;

	snprintf(directory, sizeof(directory), "%s/XXXXXX", getenv("PGHOST"));
	ck_assert_ptr_nonnull(mkdtemp(directory));
	address = socket_in(directory);
	listener = socket(AF_UNIX, SOCK_STREAM, 0);
	ck_assert_int_eq(
		bind(listener, (struct sockaddr *) &address, sizeof(address)), 0);
	ck_assert_int_eq(listen(listener, 1), 0);

	allowed[TO_SERVER] = allowed[TO_CLIENT] = -1;
	was_cut = false;
	ck_assert_int_eq(pthread_create(&thread, NULL, relay, NULL), 0);

	snprintf(options, sizeof(options), "host='%s'", directory);
	reconnect(options, flags);
	backend_pid = PQbackendPID(conn);
	round_trips = 0;
}

void
proxy_cut_after(Direction direction, int messages)
{
	allowed[direction] = messages;
}

int
proxy_round_trips(void)
{
	return atomic_exchange(&round_trips, 0);
}

bool
proxy_reset(void)
{
	allowed[TO_SERVER] = allowed[TO_CLIENT] = -1;
	PQreset(conn);
	ck_assert_int_eq(PQstatus(conn), CONNECTION_OK);
	wait_for_exit(backend_pid);
	backend_pid = PQbackendPID(conn);
	return atomic_exchange(&was_cut, false);
}

bool
proxy_close(void)
{
	struct sockaddr_un address = socket_in(directory);

	/* The goodbye is not a step. */
	allowed[TO_SERVER] = -1;
	reconnect("", 0);
	shutdown(listener, SHUT_RDWR);
	pthread_join(thread, NULL);
	close(listener);
	unlink(address.sun_path);
	rmdir(directory);
	wait_for_exit(backend_pid);
	return was_cut;
}
