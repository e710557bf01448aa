/*
 * internal.h
 *		What libpgidem's source files share.  None of it is exported.
 *
 * A file calls only those that are listed above it.
 */
#ifndef PGIDEM_INTERNAL_H
#define PGIDEM_INTERNAL_H

#include "pgidem.h"

#define UUID_BYTES 16
#define MAX_PARAMS 15
#define ISOLATION_FLAGS (PGIDEM_REPEATABLE_READ | PGIDEM_SERIALIZABLE)

/* The server counts time from the year 2000. */
#define SERVER_EPOCH_US INT64_C(946684800000000)

/* The server drops a connection that sends it a message of 1 GB. */
#define MAX_PARAM_BYTES ((size_t) 1023 * 1024 * 1024)

/* Built-in types have the same OID in every release. */
enum
{
	BOOLOID = 16,
	BYTEAOID = 17,
	INT4OID = 23,
	TEXTOID = 25,
	BYTEAARRAYOID = 1001,
	TEXTARRAYOID = 1009,
	TIMESTAMPTZOID = 1184,
	INTERVALOID = 1186,
	UUIDOID = 2950
};

/* Writes a big-endian integer, and returns its end. */
static inline unsigned char *
pgi_put_integer(unsigned char *out, uint64_t value, int length)
{
	while (length-- > 0)
		*out++ = (unsigned char) (value >> (8 * length));
	return out;
}

/* uuid.c */

void pgi_format_uuid(const unsigned char *bytes, char *text);
bool pgi_parse_uuid(const char *text, unsigned char *bytes);

/* http_parameter.c */

const char *pgi_skip_parameter(const char *in, const char *end);

/* connection.c */

bool pgi_connection_is_alive(PGconn *conn);
void pgi_abandon(PGconn *conn);
void pgi_rollback(PGconn *conn);

/* statements.c */

#define SAVEPOINT "SAVEPOINT pgidem"

/* Each _JSON and _BYTES form must follow the form that takes a digest. */
typedef enum StatementId
{
	STMT_NONE,
	STMT_PROBE,
	STMT_BEGIN,
	STMT_BEGIN_REPEATABLE_READ,
	STMT_BEGIN_SERIALIZABLE,
	STMT_COMMIT,
	STMT_SAVEPOINT,
	STMT_RELEASE_SAVEPOINT,
	STMT_UNDO_WORK,
	STMT_NOTHING,
	STMT_CLAIM,
	STMT_CLAIM_JSON,
	STMT_CLAIM_BYTES,
	STMT_CLAIM_OPTIONS,
	STMT_CLAIM_OPTIONS_JSON,
	STMT_CLAIM_OPTIONS_BYTES,
	STMT_VERIFY,
	STMT_VERIFY_JSON,
	STMT_VERIFY_BYTES,
	STMT_FIRST_TIME,
	STMT_FIRST_TIME_JSON,
	STMT_FIRST_TIME_BYTES,
	STMT_COMPLETE,
	STMT_FAIL,
	STMT_RELEASE,
	STMT_CHECKPOINT,
	STMT_EXTEND,
	STMT_FINGERPRINT,
	STMT_DERIVE_KEY,
	STMT_RECOVER,
	STMT_ERASE,
	STMT_PURGE,
	STMT_API_VERSION,
	STMT_FINGERPRINT_REQUEST,
	STMT_FIRST_TIME_BATCH,
	STMT_RUN,
	STMT_INSPECT,
	STMT_RECOVER_NEXT,
	STMT_FORGET,
	STMT_RETAIN,
	STMT_IMPORT_KEY,
	STMT_IMPORT_KEY_JSON,
	STMT_IMPORT_KEY_BYTES,
	STMT_HTTP_BEGIN,
	STMT_HTTP_FINISH,
	STMT_LIST_KEYS,
	STMT_LIST_IN_DOUBT,
	STMT_ERASE_SCOPE,
	STMT_NEEDS_PURGING,
	STMT_COUNT
} StatementId;

/* A statement that writes has a second wording, for a commit to be watched. */
typedef enum Variant
{
	PLAIN,
	WATCHED,
	VARIANTS
} Variant;

typedef struct Statement
{
	struct
	{
		const char *name;
		const char *sql;
	} variants[VARIANTS];
	bool writes;
	Oid types[MAX_PARAMS];
} Statement;

extern const Statement pgi_statements[STMT_COUNT];

/* session.c */

/* A token given to pgidem_run_external(), and the one sent in its place. */
typedef struct TokenAlias
{
	unsigned char callers_token[UUID_BYTES];
	char token[PGIDEM_UUID_SIZE]; /* "" if there is none */
} TokenAlias;

typedef enum Route
{
	ROUTE_UNKNOWN,
	ROUTE_DIRECT,
	ROUTE_POOLED /* each transaction may meet another backend */
} Route;

typedef enum Preparation
{
	UNPREPARED,
	PREPARED,
	OUTDATED /* prepared, but no longer usable */
} Preparation;

/* What all the handles of one connection share.  It dies with the PGconn. */
typedef struct Session
{
	Route route;
	Preparation statements[STMT_COUNT][VARIANTS];

	bool watch_is_needless; /* see WITH_WARNINGS */
	bool standby_wait_cancelled;
	PQnoticeReceiver default_receiver;

	unsigned transactions_ended;
	bool rolled_back; /* a ROLLBACK was seen, perhaps only to a savepoint */

	TokenAlias unused_claim; /* sent, and no callback has run for it */
	TokenAlias last_owner;	 /* that of the latest callback */
} Session;

Session *pgi_session_of(PGconn *conn);
bool pgi_is_alias(const TokenAlias *alias, const char *token);
void pgi_forget_statements(Session *session);
void pgi_note_notice(Session *session, const PGresult *notice);

/* error.c */

struct pgidem
{
	PGconn *conn;
	Session *session;
	unsigned flags;
	unsigned retries;
	bool committed; /* the last exchange ended in a commit that matters */
	pgidem_error error;
	char sqlstate[6];
	char message[512];
};

void pgi_clear_error(pgidem *db);
pgidem_error pgi_error(pgidem *db, pgidem_error error, const char *message);
pgidem_error pgi_unexpected_answer(pgidem *db);
pgidem_error pgi_libpq_error(pgidem *db, const PGresult *result);

/* params.c */

/*
 * A statement and its arguments, in the form that libpq takes.  The first bad
 * argument is remembered, so that callers need not check each one.
 */
typedef struct Call
{
	StatementId statement;
	int count;
	const char *values[MAX_PARAMS];
	int lengths[MAX_PARAMS];
	int formats[MAX_PARAMS];
	unsigned char encoded[MAX_PARAMS][16];
	void *allocations[4];
	int allocated;
	size_t total_bytes;
	pgidem_error error;
	const char *complaint;
} Call;

void pgi_call_init(Call *call, StatementId statement);
void pgi_call_end(Call *call);
void pgi_call_reject(Call *call, pgidem_error error, const char *complaint);
void pgi_add_bytes(Call *call, const void *bytes, size_t length);
void pgi_add_text(Call *call, const char *text);
void pgi_add_header(Call *call, const char *value);
void pgi_add_target(Call *call, const char *target);
void pgi_add_text_array(Call *call, const char *const *items, size_t count);
void pgi_add_fingerprints(Call *call, const unsigned char *const *items,
						  size_t count);
void pgi_add_ignore(Call *call, const char *const *ignore);
void pgi_add_bool(Call *call, bool value);
void pgi_add_int4(Call *call, int32_t value);
void pgi_add_interval(Call *call, int64_t milliseconds);
void pgi_add_timestamp(Call *call, int64_t microseconds);
void pgi_add_token(Call *call, const char *token);

/* request.c */

/* The members of a request that not every call takes. */
enum
{
	TAKES_KEY = 1 << 0,
	TAKES_JSON = 1 << 1,
	TAKES_ANY_PAYLOAD = 1 << 2, /* fingerprint, bytes and ignore */
	TAKES_TTL = 1 << 3,
	TAKES_WAIT = 1 << 4,
	TAKES_SUBJECT = 1 << 5,
	TAKES_LEASE = 1 << 6, /* lease_ms, takeover and token */
	TAKES_PAYLOAD_AND_KEY = TAKES_KEY | TAKES_JSON | TAKES_ANY_PAYLOAD
};

const pgidem_request *pgi_request_or_empty(const pgidem_request *request);
void pgi_check_members(Call *call, const pgidem_request *request,
					   unsigned taken, const char *complaint);
void pgi_start_with_key(Call *call, StatementId statement, const char *scope,
						const char *key);
void pgi_start_with_request(Call *call, StatementId statement,
							const pgidem_request *request);
void pgi_add_response(Call *call, const pgidem_response *response);
void pgi_claim_call(Call *call, const pgidem_request *request);
void pgi_finish_call(Call *call, StatementId statement, const char *scope,
					 const char *key, const char *token,
					 const pgidem_response *response);

/* exchange.c */

pgidem_error pgi_exchange(pgidem *db, StatementId begin, const Call *call,
						  StatementId end, PGresult **rows);

/* result.c */

struct pgidem_result
{
	pgidem_outcome outcome;
	pgidem_state state;
	int attempt;
	int64_t retry_after_ms;
	int64_t created_at;
	int64_t expires_at;
	int64_t lease_until;
	bool in_doubt;
	bool erased;
	bool withheld;
	char token[PGIDEM_UUID_SIZE];
	char derived_key[PGIDEM_UUID_SIZE];
	const char *scope;
	const char *key;
	const char *operation;
	const char *subject;
	const char *checkpoint;
	pgidem_response response;
	pgidem_error respond_error;
	char *respond_copy; /* allocated by pgidem_respond() */
	char data[];		/* the values that came from the server */
};

const char *pgi_keep(char **out, const void *bytes, size_t length);
void pgi_give_result(pgidem_result *result, pgidem_result **destination);

/* answer.c */

typedef enum RowType
{
	CLAIM_RESULT,
	KEY_RECORD,
	RECOVERED_KEY,
	KEY_IN_DOUBT,
	HTTP_ANSWER
} RowType;

pgidem_error pgi_read_result(pgidem *db, const PGresult *rows, int row,
							 RowType type, pgidem_result **result);
int64_t pgi_read_integer(const void *bytes, size_t length);
int64_t pgi_read_timestamp(const void *bytes);

/* fetch.c */

pgidem_error pgi_execute(pgidem *db, Call *call, PGresult **rows);
pgidem_error pgi_fetch_value(pgidem *db, Call *call, void *value, int length);
pgidem_error pgi_fetch_bool(pgidem *db, Call *call, bool *value);
pgidem_error pgi_fetch_count(pgidem *db, Call *call, int64_t *count);
pgidem_error pgi_fetch_result(pgidem *db, Call *call, RowType type,
							  pgidem_result **destination);
pgidem_error pgi_fetch_results(pgidem *db, Call *call, RowType type, int most,
							   pgidem_result *results[], int *count);

/* run.c */

StatementId pgi_begin_statement(const pgidem *db);
void pgi_end_without_work(pgidem *db, const pgidem_result *answer,
						  bool joined);
pgidem_error pgi_call_back(pgidem *db, pgidem_callback callback,
						   pgidem_result *claim, void *arg,
						   pgidem_verdict *verdict);
pgidem_error pgi_check_response(pgidem *db, const pgidem_result *claim,
								pgidem_verdict verdict, bool needs_writes);
pgidem_error pgi_check_start(pgidem *db, pgidem_callback callback,
							 bool may_join, pgidem_result **result);
pgidem_error pgi_finish(pgidem *db, const pgidem_request *request,
						pgidem_result *claim, pgidem_verdict verdict,
						StatementId end);
void pgi_mark_finished(pgidem_result *claim, pgidem_verdict verdict);
pgidem_error pgi_report_release(pgidem *db);
pgidem_error pgi_report_own_finish(pgidem *db);

#endif /* PGIDEM_INTERNAL_H */
