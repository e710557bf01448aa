/*
 * internal.h
 *		What libpgidem's source files share.  None of it is exported.
 */
#ifndef PGIDEM_INTERNAL_H
#define PGIDEM_INTERNAL_H

#include "pgidem.h"

#define UUID_BYTES 16
#define MAX_PARAMS 11

/* The server drops a connection that sends it a message of 1 GB. */
#define MAX_PARAM_BYTES ((size_t) 1023 * 1024 * 1024)

/* Built-in types have the same OID in every release. */
enum
{
	BOOLOID = 16,
	BYTEAOID = 17,
	INT4OID = 23,
	TEXTOID = 25,
	TEXTARRAYOID = 1009,
	INTERVALOID = 1186,
	UUIDOID = 2950,
	JSONBOID = 3802
};

/* Writes a big-endian integer, and returns its end. */
static inline unsigned char *
pgi_put_integer(unsigned char *out, uint64_t value, int length)
{
	while (length-- > 0)
		*out++ = (unsigned char) (value >> (8 * length));
	return out;
}

/* statements.c */

/* Each _JSON and _BYTES form must follow the form that takes a digest. */
typedef enum StatementId
{
	STMT_BEGIN,
	STMT_BEGIN_REPEATABLE_READ,
	STMT_BEGIN_SERIALIZABLE,
	STMT_COMMIT,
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
	STMT_COUNT
} StatementId;

typedef struct Statement
{
	const char *name;
	const char *sql;
	bool writes;
	Oid types[MAX_PARAMS];
} Statement;

extern const Statement pgi_statements[STMT_COUNT];

/* handle.c */

/* What all the handles of one connection share.  It dies with the PGconn. */
typedef struct Session
{
	bool prepared[STMT_COUNT];
	bool outdated[STMT_COUNT]; /* prepared, but no longer usable */
	bool standby_wait_cancelled;
	PQnoticeReceiver default_receiver;
} Session;

struct pgidem
{
	PGconn *conn;
	Session *session;
	unsigned flags;
	unsigned retries;
	pgidem_error error;
	char sqlstate[6];
	char message[512];
};

void pgi_forget_statements(Session *session);

/* error.c */

void pgi_clear_error(pgidem *db);
pgidem_error pgi_error(pgidem *db, pgidem_error error, const char *message);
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
	unsigned char *array; /* allocated */
	size_t total_bytes;
	pgidem_error error;
	const char *complaint;
} Call;

void pgi_call_init(Call *call, StatementId statement);
void pgi_call_end(Call *call);
void pgi_call_reject(Call *call, pgidem_error error, const char *complaint);
void pgi_add_bytes(Call *call, const void *bytes, size_t length);
void pgi_add_text(Call *call, const char *text);
void pgi_add_json(Call *call, const char *json);
void pgi_add_text_array(Call *call, const char *const *items);
void pgi_add_bool(Call *call, bool value);
void pgi_add_int4(Call *call, int32_t value);
void pgi_add_interval(Call *call, int64_t milliseconds);
void pgi_add_token(Call *call, const char *token);

/* calls.c */

void pgi_claim_call(Call *call, const pgidem_request *request);
void pgi_finish_call(Call *call, StatementId statement, const char *scope,
					 const char *key, const char *token,
					 const pgidem_response *response);

/* exchange.c */

pgidem_error pgi_exchange(pgidem *db, const Call *first, const Call *second,
						  PGresult **row);
void pgi_rollback(pgidem *db);
bool pgi_connection_is_alive(PGconn *conn);

/* result.c */

struct pgidem_result
{
	pgidem_outcome outcome;
	pgidem_state state;
	int attempt;
	int64_t retry_after_ms;
	int64_t created_at;
	int64_t expires_at;
	char token[PGIDEM_UUID_SIZE];
	const char *checkpoint;
	pgidem_response response;
	pgidem_error respond_error;
	char *respond_copy; /* allocated by pgidem_respond() */
	char data[];		/* the values that came from the server */
};

pgidem_error pgi_read_result(pgidem *db, const PGresult *row,
							 pgidem_result **result);
void pgi_give_result(pgidem_result *result, pgidem_result **destination);
int64_t pgi_read_integer(const void *bytes, size_t length);
int64_t pgi_read_timestamp(const void *bytes);

/* uuid.c */

void pgi_format_uuid(const unsigned char *bytes, char *text);
bool pgi_parse_uuid(const char *text, unsigned char *bytes);

#endif /* PGIDEM_INTERNAL_H */
