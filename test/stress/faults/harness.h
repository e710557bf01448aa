/*
 * harness.h
 *		The fault harness: clients that retry overlapping keys while they and
 *		the server are being killed.
 *
 * The harness judges nothing.  It writes down what each client asked and was
 * told, and check.sql judges that history afterwards.  web.h has the half
 * that goes over HTTP.
 */
#ifndef HARNESS_H
#define HARNESS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include <libpq-fe.h>

#define UUID_SIZE 37
#define LEASE_MS 40
#define BATCH_KEYS 3
#define MAX_APPLICATIONS 8

/* A key's number decides its scope, and the scope how it is used. */
typedef enum Scope
{
	SCOPE_ORDER,  /* claim, work and finish in one transaction */
	SCOPE_EVENT,  /* first_time and work in one transaction */
	SCOPE_CHARGE, /* a gateway call that must not be repeated */
	SCOPE_LOOKUP, /* a gateway call under derive_key, open to takeover */
	SCOPES
} Scope;

/* One line of the history; check.sql describes the fields. */
typedef struct Event
{
	int key;
	int request;
	int64_t started;
	int64_t ended;
	char outcome[24];
	char token[UUID_SIZE];
	int64_t life;
	int attempt;
	int checkpoint;
	int64_t digest;
} Event;

/* In memory that all of the harness's processes share. */
typedef struct Progress
{
	atomic_long calls;
	atomic_long calls_due; /* clients wait here for the callers to catch up */
	atomic_bool updated;   /* the server has this release */
	atomic_bool stop;

	atomic_long requests; /* sent over HTTP */
	atomic_long numbers;  /* given to requests, even to those not sent */
	atomic_int newest_web_key;
	atomic_int callers;
	atomic_int ports[MAX_APPLICATIONS]; /* 0 while one is down */
} Progress;

/* What goes wrong with a call's reply. */
typedef enum Reply
{
	REPLY_READ,
	REPLY_DROPPED
} Reply;

/* main.c */
extern Progress *progress;

/* util.c */
extern _Noreturn void die(const char *what);
extern int64_t now_us(void);
extern void sleep_ms(int milliseconds);
extern void seed_random(uint64_t seed);
extern int random_below(int limit);
extern bool one_in(int chances);
extern void random_hex(char *text, int digits);
extern void random_uuid(char *uuid);

/* history.c */
extern Scope scope_of(int key);
extern const char *scope_name(int key);
extern int ttl_ms(int key);
extern void record(const char *kind, const Event *event);
extern void set_outcome(Event *event, const char *outcome);
extern bool answered(const Event *event, const char *outcome);
extern void record_as(const char *kind, const char *outcome, Event event);
extern void record_tally(const char *kind, const char *what);
extern void append_line(const char *path, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* session.c */
extern void session_close(void);
extern bool session_is_idle(void);
extern PGresult *session_query(Event *event, Reply reply, const char *sql,
							   int count, const char *const *values);
extern bool session_command(const char *sql);

/* calls.c */
extern void call_claim(Event *event, Reply reply, int wait_ms);
extern void call_verify(Event *event, const char *kind);
extern void call_recover(Event *event);
extern void call_first_time(Event *event, int wait_ms);
extern bool call_extend(Event owner);
extern bool call_checkpoint(Event owner);
extern bool call_finish(Event *owner, const char *state, Reply reply);
extern bool call_derive_key(Event owner, char *uuid);
extern bool insert_effect(Event owner);

/* rare_calls.c */
extern void call_run(Event *event, Reply reply, int wait_ms);
extern bool call_first_time_batch(Event events[BATCH_KEYS], int wait_ms);
extern bool call_recover_next(Event *event);
extern void call_forget(Event event);
extern bool call_import_key(Event *event, Reply reply);

/* package.c */
extern void start_driver(const char *name, const char *variable);
extern bool has_driver(void);
extern bool package_call(const char *kind, Event *event, int wait_ms,
						 char *derived_key);
extern bool package_finish(Event *owner, const char *state);

/* client.c */
extern void run_client(void);
extern void sweep_keys(void);

/* gateway.c */
extern void gateway_listen(void);
extern void run_gateway(void);
extern bool gateway_charge(const Event *owner, const char *downstream_key);
extern bool gateway_settle(const Event *reconciler);

/* faults.c */
extern void run_maintenance(void);
extern void await_server(void);
extern void crash_server(void);
extern void update_server(void);
extern void inject_fault(int number);

/* processes.c */
extern pid_t spawn(const char *name, void (*run)(void));
extern void reap(pid_t pid);
extern void start_processes(uint64_t seed);
extern void start_web(void);
extern void kill_client(void);
extern void freeze_client(void);
extern void stop_processes(void);

#endif /* HARNESS_H */
