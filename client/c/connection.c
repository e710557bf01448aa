/*
 * connection.c
 *		Leaving a borrowed connection either in working order or plainly lost.
 */
#include <sys/socket.h>

#include "internal.h"

/* Far more than the last words of a server take. */
#define MAX_FINAL_READS 16

/*
 * After a failed write, libpq calls a connection good until it has read to the
 * end of the input.  This reads what has arrived, and never waits.
 */
bool
pgi_connection_is_alive(PGconn *conn)
{
	for (int reads = 0; reads < MAX_FINAL_READS && PQconsumeInput(conn);
		 reads++)
		;
	return PQstatus(conn) == CONNECTION_OK;
}

/*
 * Gives up a connection that cannot be handed back in working order.  The
 * server rolls back, and the caller sees CONNECTION_BAD and resets it.
 */
void
pgi_abandon(PGconn *conn)
{
	if (PQstatus(conn) != CONNECTION_OK)
		return;
	shutdown(PQsocket(conn), SHUT_RDWR);
	while (PQconsumeInput(conn))
		;
}

/* Ends the transaction, if there is one. */
void
pgi_rollback(PGconn *conn)
{
	PGTransactionStatusType status = PQtransactionStatus(conn);

	if (status == PQTRANS_IDLE || status == PQTRANS_UNKNOWN)
		return;
	PQclear(PQexec(conn, "ROLLBACK"));
	if (PQtransactionStatus(conn) != PQTRANS_IDLE)
		pgi_abandon(conn);
}
