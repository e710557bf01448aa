/*
 * checkout.c
 *		A shop whose customers retry, and are charged once.
 *
 * charge() and pay() are all that an application needs.  The rest acts out
 * what goes wrong at a checkout, and stops if an outcome is not the promised
 * one.  "make demo" runs it.  It connects as libpq's environment says, to a
 * scratch database that has the extension and a short purge interval.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <pgidem.h>

typedef struct Order
{
	const char *key;
	const char *amount;
	const char *card;
	int64_t ttl_ms;
	/* For the demonstration: what happens while the charge is uncommitted. */
	void (*meanwhile)(const struct Order *order);
} Order;

static int requests;

static _Noreturn void
die(const char *message)
{
	fprintf(stderr, "checkout: %s\n", message);
	exit(EXIT_FAILURE);
}

/* The work.  It runs only for a key's owner, in the claim's transaction. */
static pgidem_verdict
charge(pgidem *db, pgidem_result *claim, void *arg)
{
	const Order *order = arg;
	const char *values[] = {order->key, order->amount};
	PGresult *row;
	pgidem_verdict verdict = PGIDEM_ABORT;

	/* A refusal is an answer too: it is stored, and replayed. */
	if (strcmp(order->card, "declined") == 0)
	{
		pgidem_respond(claim, &(pgidem_response){
								  .status = 402,
								  .json = "{\"error\": \"card_declined\"}"});
		return PGIDEM_FAIL;
	}

	row = PQexecParams(
		pgidem_conn(db),
		"INSERT INTO charges (order_key, amount) VALUES ($1, $2) "
		"RETURNING jsonb_build_object('charge', id, 'amount', amount)",
		2, NULL, values, NULL, NULL, 0);
	if (pgidem_check(db, row) == PGIDEM_OK)
	{
		pgidem_respond(
			claim,
			&(pgidem_response){.status = 201, .json = PQgetvalue(row, 0, 0)});
		verdict = PGIDEM_COMPLETE;
	}
	PQclear(row);

	if (order->meanwhile != NULL)
		order->meanwhile(order);
	return verdict;
}

/* Handle one request, whether it is the first or a duplicate. */
static pgidem_result *
pay(pgidem *db, Order order)
{
	char payload[128];
	pgidem_request request = {.scope = "shop",
							  .key = order.key,
							  .operation = "checkout",
							  .json = payload,
							  .ttl_ms = order.ttl_ms};
	pgidem_result *result;

	snprintf(payload, sizeof(payload), "{\"amount\": %s, \"card\": \"%s\"}",
			 order.amount, order.card);
	if (pgidem_run(db, &request, charge, &order, &result) != PGIDEM_OK)
		die(pgidem_message(db));
	requests++;
	return result;
}

static pgidem *
open_shop(void)
{
	PGconn *conn = PQconnectdb("");
	pgidem *db;

	if (PQstatus(conn) != CONNECTION_OK)
		die(PQerrorMessage(conn));
	if ((db = pgidem_new(conn, 0)) == NULL)
		die("out of memory");
	return db;
}

static void
close_shop(pgidem *db)
{
	PQfinish(pgidem_conn(db));
	pgidem_free(db);
}

/* Run a statement, and return its first value as a number, if it has one. */
static long
query(pgidem *db, const char *sql)
{
	PGresult *rows = PQexec(pgidem_conn(db), sql);
	long value = 0;

	if (pgidem_check(db, rows) != PGIDEM_OK)
		die(pgidem_message(db));
	if (PQntuples(rows) > 0)
		value = strtol(PQgetvalue(rows, 0, 0), NULL, 10);
	PQclear(rows);
	return value;
}

/* Print an answer, check its outcome, and free it. */
static void
show(const char *event, pgidem_result *result, pgidem_outcome expected)
{
	pgidem_outcome outcome = pgidem_result_outcome(result);
	const pgidem_problem *problem = pgidem_outcome_problem(outcome);

	printf("  %-34s %s", event, pgidem_outcome_name(outcome));
	if (outcome != PGIDEM_AVAILABLE)
		printf("%*s%d", 13 - (int) strlen(pgidem_outcome_name(outcome)), "",
			   problem != NULL ? problem->status
							   : pgidem_result_status(result));
	if (pgidem_result_json(result) != NULL)
		printf(" %s", pgidem_result_json(result));
	putchar('\n');
	pgidem_result_free(result);

	if (outcome != expected)
		die("that is not the promised outcome");
}

static void
double_click(pgidem *db)
{
	Order order = {.key = "order-1", .amount = "149.99", .card = "visa"};

	puts("A customer pays, and clicks twice");
	show("first payment of 149.99", pay(db, order), PGIDEM_ACQUIRED);
	show("double click", pay(db, order), PGIDEM_REPLAY);
}

static void
lost_response(pgidem *db)
{
	Order order = {.key = "order-2", .amount = "35.50", .card = "visa"};
	pgidem *doomed = open_shop();

	puts("A server goes away between charging and answering");
	show("payment of 35.50, response lost", pay(doomed, order),
		 PGIDEM_ACQUIRED);
	close_shop(doomed);
	show("retry, on another server", pay(db, order), PGIDEM_REPLAY);
}

static void
send_duplicate(const Order *order)
{
	pgidem *other = open_shop();
	Order duplicate = *order;

	duplicate.meanwhile = NULL;
	show("duplicate while the first runs", pay(other, duplicate),
		 PGIDEM_IN_PROGRESS);
	close_shop(other);
}

static void
impatient_retry(pgidem *db)
{
	Order order = {.key = "order-3",
				   .amount = "80.00",
				   .card = "visa",
				   .meanwhile = send_duplicate};

	puts("A slow payment is sent again before it has finished");
	show("the first, of 80.00, finishes", pay(db, order), PGIDEM_ACQUIRED);
}

static void
reused_key(pgidem *db)
{
	Order order = {.key = "order-1", .amount = "1499.90", .card = "visa"};

	puts("A buggy client uses the first key again");
	show("same key, another amount", pay(db, order), PGIDEM_MISMATCH);
}

static void
declined_card(pgidem *db)
{
	Order order = {.key = "order-4", .amount = "12.00", .card = "declined"};

	puts("A card is declined");
	show("payment of 12.00", pay(db, order), PGIDEM_ACQUIRED);
	show("declined card, retried", pay(db, order), PGIDEM_REPLAY);
}

static void
expired_key(pgidem *db)
{
	Order order = {
		.key = "order-5", .amount = "5.00", .card = "visa", .ttl_ms = 1000};
	pgidem_request request = {.scope = "shop", .key = order.key};
	pgidem_result *result;

	puts("A key is kept for only a second");
	show("payment of 5.00", pay(db, order), PGIDEM_ACQUIRED);

	for (int polls = 0;
		 query(db, "SELECT count(*) FROM idempotency.idempotency_keys "
				   "WHERE key = 'order-5'") > 0;
		 polls++)
	{
		if (polls == 1200)
			die("no purge in two minutes: is pg_idempotency preloaded?");
		usleep(100000);
	}
	if (pgidem_verify(db, &request, &result) != PGIDEM_OK)
		die(pgidem_message(db));
	show("expired, and purged by the worker", result, PGIDEM_AVAILABLE);
}

int
main(void)
{
	pgidem *db = open_shop();
	long charges;
	long orders;

	setvbuf(stdout, NULL, _IOLBF, 0);

	/* No unique constraint on order_key: the idempotency key does it all. */
	query(db,
		  "CREATE TABLE charges (id serial, order_key text, amount numeric)");

	double_click(db);
	lost_response(db);
	impatient_retry(db);
	reused_key(db);
	declined_card(db);
	expired_key(db);

	charges = query(db, "SELECT count(*) FROM charges");
	orders = query(db, "SELECT count(DISTINCT order_key) FROM charges");
	printf("\n%d requests, %ld orders paid, %ld charges in the database\n",
		   requests, orders, charges);
	close_shop(db);
	return charges == orders ? EXIT_SUCCESS : EXIT_FAILURE;
}
