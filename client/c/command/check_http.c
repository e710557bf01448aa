/*
 * check_http.c
 *		The requests of pgidem check.
 *
 * They go to the given URL and nowhere else: through no proxy, and after no
 * redirect.  Each has a connection of its own, because libcurl would silently
 * send a request again if it found a reused connection closed.
 */
#include <string.h>
#include <strings.h>
#include <time.h>

#include "check.h"

#define FNV_OFFSET UINT64_C(14695981039346656037)
#define FNV_PRIME UINT64_C(1099511628211)

static CURLM *requests;
static const char *address;
static const char *method = "POST";
static const char *key_header = "Idempotency-Key";

double
now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double) time.tv_sec + (double) time.tv_nsec / 1e9;
}

int
timeout_seconds(void)
{
	return number_option(OPT_TIMEOUT, 30, 1, 3600);
}

static const char *
part_of(CURLU *url, CURLUPart part)
{
	char *text = NULL;
	const char *copy;

	curl_url_get(url, part, &text, 0);
	copy = format("%s", text ? text : "");
	curl_free(text);
	return copy;
}

static void
read_method(const char *typed)
{
	static const char *const methods[] = {"POST", "PATCH", "PUT", "DELETE"};

	for (size_t i = 0; i < LENGTH(methods); i++)
		if (strcasecmp(typed, methods[i]) == 0)
		{
			method = methods[i];
			return;
		}
	quit(TROUBLE, "--method must be one of: %s",
		 join(methods, LENGTH(methods), ", "));
}

/* Returns the method and the URL, less the parts that may be secret. */
const char *
prepare_requests(const char *typed)
{
	const char *name;
	const char *value;
	const char *shown;
	CURLU *url;

	if (option(OPT_METHOD))
		read_method(option(OPT_METHOD));
	if (option(OPT_KEY_HEADER))
		split_header(format("%s:", option(OPT_KEY_HEADER)), &key_header,
					 &value);
	for (const char *const *h = repeated_option(OPT_HEADER); *h != NULL; h++)
	{
		split_header(*h, &name, &value);
		if (strcasecmp(name, key_header) == 0)
			quit(TROUBLE, "leave out the header %s: check makes its own keys",
				 key_header);
	}

	if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK ||
		(requests = curl_multi_init()) == NULL || (url = curl_url()) == NULL)
		quit(TROUBLE, "libcurl could not start");
	if (curl_url_set(url, CURLUPART_URL, typed, CURLU_GUESS_SCHEME) !=
			CURLUE_OK ||
		(strcmp(part_of(url, CURLUPART_SCHEME), "http") != 0 &&
		 strcmp(part_of(url, CURLUPART_SCHEME), "https") != 0))
		quit(TROUBLE, "the URL must be like http://localhost:3000/payments");
	address = part_of(url, CURLUPART_URL);
	curl_url_set(url, CURLUPART_USER, NULL, 0);
	curl_url_set(url, CURLUPART_PASSWORD, NULL, 0);
	curl_url_set(url, CURLUPART_QUERY, NULL, 0);
	shown = format("%s %s", method, part_of(url, CURLUPART_URL));
	curl_url_cleanup(url);
	return shown;
}

static void
add_header(Exchange *exchange, const char *line)
{
	exchange->headers = curl_slist_append(exchange->headers, line);
	if (exchange->headers == NULL)
		quit(TROUBLE, "out of memory");
}

static void
add_headers(Exchange *exchange, const char *key)
{
	bool has_type = false;

	for (const char *const *h = repeated_option(OPT_HEADER); *h != NULL; h++)
	{
		const char *name;
		const char *value;

		split_header(*h, &name, &value);
		has_type |= strcasecmp(name, "Content-Type") == 0;
		add_header(exchange, format("%s: %s", name, value));
	}
	if (!has_type)
		add_header(exchange, "Content-Type: application/json");
	if (key != NULL)
		add_header(exchange, format("%s: %s", key_header, key));
	add_header(exchange, "Expect:");
}

/* Bodies are only compared, so one of any size needs no memory. */
static size_t
digest_body(char *bytes, size_t size, size_t count, void *arg)
{
	Exchange *exchange = arg;

	for (size_t i = 0; i < size * count; i++)
		exchange->digest =
			(exchange->digest ^ (unsigned char) bytes[i]) * FNV_PRIME;
	return size * count;
}

const char *
random_key(void)
{
	char key[PGIDEM_UUID_SIZE];

	if (pgidem_uuid4(key) != PGIDEM_OK)
		quit(TROUBLE, "the system gave no random bytes for a key");
	return format("%s", key);
}

/* Puts the key in a body that needs a unique value, such as an order's number.
 */
static const char *
fill_in(const char *body, const char *key)
{
	static const char mark[] = "{{key}}";
	char *filled =
		allocate(strlen(body) / strlen(mark) * strlen(key) + strlen(body) + 1);
	char *out = filled;

	while (*body != '\0')
		if (strncmp(body, mark, strlen(mark)) == 0)
		{
			out = stpcpy(out, key);
			body += strlen(mark);
		}
		else
			*out++ = *body++;
	return filled;
}

/* With a NULL key, the request has no such header. */
Exchange *
start_request(const char *key, const char *body)
{
	Exchange *exchange = allocate(sizeof(Exchange));
	CURL *curl = exchange->curl = curl_easy_init();

	exchange->digest = FNV_OFFSET;
	add_headers(exchange, key);
	body = fill_in(body, key ? key : random_key());
	if (curl == NULL || curl_easy_setopt(curl, CURLOPT_URL, address) ||
		curl_easy_setopt(curl, CURLOPT_PROXY, "") ||
		curl_easy_setopt(curl, CURLOPT_FRESH_CONNECT, 1L) ||
		curl_easy_setopt(curl, CURLOPT_FORBID_REUSE, 1L) ||
		curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, method) ||
		curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body) ||
		curl_easy_setopt(curl, CURLOPT_USERAGENT, "pgidem/" PGIDEM_VERSION) ||
		curl_easy_setopt(curl, CURLOPT_HTTPHEADER, exchange->headers) ||
		curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, digest_body) ||
		curl_easy_setopt(curl, CURLOPT_WRITEDATA, exchange) ||
		curl_easy_setopt(curl, CURLOPT_PRIVATE, exchange) ||
		curl_multi_add_handle(requests, curl))
		quit(TROUBLE, "libcurl could not make a request");
	return exchange;
}

/* Closes the request's connection, if it is still open. */
void
hang_up(Exchange *exchange, const char *why)
{
	if (exchange->curl == NULL)
		return;
	curl_multi_remove_handle(requests, exchange->curl);
	curl_easy_cleanup(exchange->curl);
	curl_slist_free_all(exchange->headers);
	exchange->curl = NULL;
	exchange->failure = why;
}

/* Sends and receives for up to that long. */
void
let_requests_run(double seconds)
{
	CURLMsg *message;
	int count;

	curl_multi_poll(requests, NULL, 0, (int) (seconds * 1000), NULL);
	curl_multi_perform(requests, &count);
	while ((message = curl_multi_info_read(requests, &count)) != NULL)
	{
		CURLcode code = message->data.result;
		char *owner;
		Exchange *exchange;

		curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &owner);
		exchange = (Exchange *) owner;
		if (code == CURLE_OK)
			curl_easy_getinfo(exchange->curl, CURLINFO_RESPONSE_CODE,
							  &exchange->status);
		hang_up(exchange, curl_easy_strerror(code));
	}
}

Exchange *
await_answer(Exchange *exchange)
{
	double deadline = now() + timeout_seconds();

	while (exchange->curl != NULL && now() < deadline)
		let_requests_run(0.1);
	hang_up(exchange, format("waited %d s", timeout_seconds()));
	return exchange;
}

/* What a request "got", for a sentence. */
const char *
answer_to(const Exchange *exchange)
{
	if (exchange->status == 0)
		return format("no answer (%s)", exchange->failure);
	return format("%ld", exchange->status);
}
