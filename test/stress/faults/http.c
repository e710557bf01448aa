/*
 * http.c
 *		Just enough of an HTTP client.  A library would retry by itself, and
 *		could not hang up in the middle of a request.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/socket.h>
#include <unistd.h>

#include "web.h"

/* Twice the middlewares' own timeout. */
#define PATIENCE_SECONDS 60

static char input[1 << 16];
static size_t filled;
static size_t consumed;
static char body[sizeof(input)];
static size_t body_length;

void
http_close(Connection *connection)
{
	if (connection->socket != 0)
		close(connection->socket);
	connection->socket = 0;
}

/* Whether the server has kept an idle connection. */
static bool
is_alive(const Connection *connection)
{
	char byte;

	return recv(connection->socket, &byte, 1, MSG_PEEK | MSG_DONTWAIT) < 0 &&
		   errno == EAGAIN;
}

static bool
http_connect(Connection *connection, int port)
{
	struct sockaddr_in address = {.sin_family = AF_INET,
								  .sin_port = htons(port),
								  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	struct timeval patience = {.tv_sec = PATIENCE_SECONDS};

	connection->port = port;
	connection->socket = socket(AF_INET, SOCK_STREAM, 0);
	if (connection->socket < 0)
		die("could not make a socket");
	setsockopt(connection->socket, SOL_SOCKET, SO_RCVTIMEO, &patience,
			   sizeof(patience));
	return connect(connection->socket, (struct sockaddr *) &address,
				   sizeof(address)) == 0;
}

/* Returns whether the text was sent.  Port 0 is an application that is down.
 */
bool
http_send(Connection *connection, int port, const char *text, int length)
{
	if (connection->socket != 0 &&
		(connection->port != port || !is_alive(connection)))
		http_close(connection);
	if (port != 0 &&
		(connection->socket != 0 || http_connect(connection, port)) &&
		send(connection->socket, text, length, MSG_NOSIGNAL) == length)
		return true;
	http_close(connection);
	return false;
}

static bool
read_more(const Connection *connection)
{
	ssize_t count = recv(connection->socket, input + filled,
						 sizeof(input) - 1 - filled, 0);

	if (count <= 0)
		return false;
	filled += count;
	input[filled] = '\0';
	return true;
}

static const char *
read_line(const Connection *connection)
{
	char *line = input + consumed;
	char *end;

	while ((end = strstr(line, "\r\n")) == NULL)
		if (!read_more(connection))
			return NULL;
	*end = '\0';
	consumed = end + 2 - input;
	return line;
}

static bool
read_body(const Connection *connection, size_t length)
{
	while (filled - consumed < length)
		if (!read_more(connection))
			return false;
	memcpy(body + body_length, input + consumed, length);
	body_length += length;
	body[body_length] = '\0';
	consumed += length;
	return true;
}

static bool
read_chunks(const Connection *connection)
{
	const char *line;

	while ((line = read_line(connection)) != NULL)
	{
		size_t length = strtoul(line, NULL, 16);

		if (!read_body(connection, length) || read_line(connection) == NULL)
			break;
		if (length == 0)
			return true;
	}
	return false;
}

static bool
starts_with(const char *line, const char *start)
{
	return strncasecmp(line, start, strlen(start)) == 0;
}

/* Every test application sends either a length or chunks. */
HttpResponse
http_receive(Connection *connection)
{
	HttpResponse response = {.body = body};
	const char *status_line;
	const char *line;
	size_t length = 0;
	bool chunked = false;
	bool closes = false;

	filled = consumed = body_length = 0;
	input[0] = body[0] = '\0';
	errno = 0;

	line = status_line = read_line(connection);
	while (line != NULL && (line = read_line(connection)) != NULL && *line)
	{
		if (starts_with(line, "content-length:"))
			length = strtoul(strchr(line, ':') + 1, NULL, 10);
		chunked |= starts_with(line, "transfer-encoding: chunked");
		closes |= starts_with(line, "connection: close");
		response.replayed |= starts_with(line, "idempotent-replayed: true");
	}
	if (line != NULL &&
		(chunked ? read_chunks(connection) : read_body(connection, length)))
		response.status =
			(int) strtol(status_line + strlen("HTTP/1.1"), NULL, 10);

	response.timed_out = response.status == 0 && errno == EAGAIN;
	if (response.status == 0 || closes)
		http_close(connection);
	return response;
}
