/*
 * web.h
 *		The half of the harness that goes over HTTP, to the test applications
 *		of test/clients/http/README.md.  web_check.sql judges what it records.
 */
#ifndef WEB_H
#define WEB_H

#include "harness.h"

/* Neighbouring keys share a scope, which an operator may list or erase. */
#define KEYS_PER_CUSTOMER 40
#define CUSTOMER_FORMAT "customer-%d"
#define KEY_FORMAT "k%09d"

/* A connection to an application, kept alive between requests. */
typedef struct Connection
{
	int socket; /* 0 if it is closed */
	int port;
} Connection;

typedef struct HttpResponse
{
	int status; /* 0 if none came */
	bool timed_out;
	bool replayed;
	char *body; /* valid until the next is read */
} HttpResponse;

/* http.c */
extern bool http_send(Connection *connection, int port, const char *text,
					  int length);
extern HttpResponse http_receive(Connection *connection);
extern void http_close(Connection *connection);

/* applications.c */
extern int count_applications(void);
extern const char *application_name(int number);
extern int application_of_caller(int caller);
extern void start_applications(void);
extern void kill_application(void);
extern void freeze_application(void);
extern void stop_applications(void);

/* caller.c */
extern void run_caller(void);

/* operator.c */
extern void run_operator(void);

#endif /* WEB_H */
