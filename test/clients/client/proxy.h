/*
 * proxy.h
 *		A relay for one connection to the test server, which can count round
 *		trips and cut the connection between any two protocol messages.
 */
#ifndef PROXY_H
#define PROXY_H

#include <stdbool.h>

typedef enum Direction
{
	TO_SERVER,
	TO_CLIENT
} Direction;

/* Moves the fixture's conn and db behind a new proxy. */
void proxy_connect(unsigned flags);

/* Lets this many more messages go that way, and cuts before the next. */
void proxy_cut_after(Direction direction, int messages);

/* Round trips since the last call. */
int proxy_round_trips(void);

/*
 * Calls PQreset(), which goes through the proxy again, and waits until the old
 * backend has gone.  Returns whether the connection had been cut.
 */
bool proxy_reset(void);

/*
 * Moves conn and db back to the server, and waits until the proxy's backend
 * has gone.  Returns whether the connection had been cut.
 */
bool proxy_close(void);

#endif /* PROXY_H */
