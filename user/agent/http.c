#include "agent/http.h"

#include <arpa/inet.h>
#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "agent/metrics.h"
#include "agent/secrets.h"
#include "util/log.h"
#include "util/mem.h"

/* Clients share the descriptors with the probes, and libevent 2.1 sets them no limit. */
#define MAX_CLIENTS 32
#define MAX_HEADERS_SIZE 8192
#define IDLE_SECONDS 90
#define LOOPBACK "127.0.0.1"
#define HTTP_UNAUTHORIZED 401
#define TEXT_TYPE "text/plain; charset=utf-8"

struct http {
	struct pages *pages;
	SSL_CTX *tls;
	struct token token;
	bool has_token;
	struct event_base *base;
	struct evhttp *server;
	struct evconnlistener *listener;
	struct event *sweep, *stop;
	struct bufferevent *clients[MAX_CLIENTS + 1]; /* oldest first; we hold a reference */
	size_t client_count;
	int stop_fd;
	pthread_t thread;
	bool is_running;
};

static const struct {
	const char *path, *content_type;
} endpoints[PAGE_KIND_COUNT] = {
	[PAGE_METRICS] = { "/metrics", METRICS_CONTENT_TYPE },
	[PAGE_HEAP] = { "/debug/pprof/heap", "application/octet-stream" },
	[PAGE_REPORT] = { "/report", "text/plain; charset=utf-8" },
	[PAGE_ALLOCS] = { "/debug/pprof/allocs", "application/octet-stream" },
};

bool http_options__set_address(struct http_options *options, const char *text)
{
	const char *port = strrchr(text, ':');
	int length = port ? (int)(port - text) : 0;
	bool is_local = !length || !strncmp(text, "localhost:", strlen("localhost:"));
	char *numeric;
	int err;

	if (!port || !port[1] || port[1 + strspn(port + 1, "0123456789")] || strlen(port) > 6 ||
	    (*text != '[' && port != strchr(text, ':')))
		return false;
	/* libevent spells "any port" by leaving it out. */
	numeric = xasprintf("%.*s%s", is_local ? (int)strlen(LOOPBACK) : length,
			    is_local ? LOOPBACK : text, strcmp(port, ":0") ? port : "");
	options->address_size = sizeof(options->address);
	err = evutil_parse_sockaddr_port(numeric, (struct sockaddr *)&options->address,
					 &options->address_size);
	free(numeric);
	return !err;
}

static void reply(struct evhttp_request *request, int status, const char *content_type)
{
	struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
	struct evbuffer *body = evhttp_request_get_output_buffer(request);

	evhttp_add_header(headers, "Content-Type", content_type);
	evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
	if (evhttp_request_get_command(request) == EVHTTP_REQ_HEAD)
		evbuffer_drain(body, evbuffer_get_length(body));
	evhttp_send_reply(request, status, NULL, NULL);
}

static void reply_text(struct evhttp_request *request, int status, const char *text)
{
	evbuffer_add_printf(evhttp_request_get_output_buffer(request), "%s\n", text);
	reply(request, status, TEXT_TYPE);
}

static void release_page(const void *data, size_t size, void *page)
{
	(void)data;
	(void)size;
	page__release(page);
}

static void reply_page(struct http *http, struct evhttp_request *request, enum page_kind kind)
{
	struct page *page = pages__get(http->pages, kind);

	if (page && !evbuffer_add_reference(evhttp_request_get_output_buffer(request), page->data,
					    page->size, release_page, page)) {
		reply(request, HTTP_OK, endpoints[kind].content_type);
		return;
	}
	page__release(page);
	reply_text(request, HTTP_SERVUNAVAIL, "the capture is busy; try again");
}

static void on_request(struct evhttp_request *request, void *argument)
{
	const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request)) ?: "";
	const char *authorization =
		evhttp_find_header(evhttp_request_get_input_headers(request), "Authorization");
	struct http *http = argument;
	int kind = 0;

	while (kind < PAGE_KIND_COUNT && strcmp(path, endpoints[kind].path) != 0)
		kind++;
	/* It tells nothing about the node, and a kubelet's probe cannot read a secret. */
	if (!strcmp(path, "/healthz")) {
		bool is_alive = pages__is_capture_alive(http->pages);

		reply_text(request, is_alive ? HTTP_OK : HTTP_SERVUNAVAIL,
			   is_alive ? "ok" : "the capture has stalled");
	} else if (http->has_token && !token__admits(&http->token, authorization)) {
		evhttp_add_header(evhttp_request_get_output_headers(request), "WWW-Authenticate",
				  "Bearer");
		reply_text(request, HTTP_UNAUTHORIZED,
			   "send the token: Authorization: Bearer TOKEN");
	} else if (kind < PAGE_KIND_COUNT) {
		reply_page(http, request, kind);
	} else {
		reply_text(
			request, HTTP_NOTFOUND,
			"try /metrics, /report, /debug/pprof/heap, /debug/pprof/allocs or /healthz");
	}
}

/* The server clears a connection's callbacks when it has done with it. */
static void release_finished(struct http *http)
{
	size_t kept = 0;

	for (size_t i = 0; i < http->client_count; i++) {
		bufferevent_event_cb callback;

		bufferevent_getcb(http->clients[i], NULL, NULL, &callback, NULL);
		if (callback)
			http->clients[kept++] = http->clients[i];
		else
			bufferevent_decref(http->clients[i]);
	}
	http->client_count = kept;
}

/* The oldest client gives way, so that idle or dripping ones cannot lock a scraper out. */
static void on_sweep(evutil_socket_t fd, short what, void *argument)
{
	struct http *http = argument;

	(void)fd;
	(void)what;
	release_finished(http);
	if (http->client_count > MAX_CLIENTS) {
		bufferevent_trigger_event(http->clients[0], BEV_EVENT_TIMEOUT | BEV_EVENT_READING,
					  0);
		release_finished(http);
	}
	if (http->client_count <= MAX_CLIENTS)
		evconnlistener_enable(http->listener);
}

static struct bufferevent *on_client(struct event_base *base, void *argument)
{
	struct http *http = argument;
	SSL *session = http->tls ? SSL_new(http->tls) : NULL;
	struct bufferevent *client = NULL;

	if (session)
		client = bufferevent_openssl_socket_new(
			base, -1, session, BUFFEREVENT_SSL_ACCEPTING, BEV_OPT_CLOSE_ON_FREE);
	else if (!http->tls)
		client = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
	/* Given NULL, libevent would serve this client without TLS. */
	if (!client)
		out_of_memory();
	/* A client may go on sending while it does not read its answer. */
	bufferevent_setwatermark(client, EV_READ, 0, 2UL * MAX_HEADERS_SIZE);
	bufferevent_incref(client);
	http->clients[http->client_count++] = client;
	if (http->client_count > MAX_CLIENTS) {
		evconnlistener_disable(http->listener);
		event_active(http->sweep, EV_TIMEOUT, 0);
	}
	return client;
}

/* Out of descriptors, accept() would fail in a tight loop. The next sweep tries again. */
static void on_accept_error(struct evconnlistener *listener, void *argument)
{
	(void)argument;
	evconnlistener_disable(listener);
}

static void on_stop(evutil_socket_t fd, short what, void *base)
{
	(void)fd;
	(void)what;
	event_base_loopbreak(base);
}

static void ignore_message(int severity, const char *message)
{
	(void)severity;
	(void)message;
}

/* Returns whether only this machine can reach it. */
static bool describe(const struct sockaddr_storage *address, char *text, size_t size)
{
	union {
		struct sockaddr_in four;
		struct sockaddr_in6 six;
	} copy;
	const struct sockaddr_in6 *six = memcpy(&copy, address, sizeof(copy));
	const struct sockaddr_in *four = &copy.four;
	char host[INET6_ADDRSTRLEN];

	if (address->ss_family == AF_INET6) {
		snprintf(text, size, "[%s]:%u",
			 inet_ntop(AF_INET6, &six->sin6_addr, host, sizeof(host)),
			 ntohs(six->sin6_port));
		return IN6_IS_ADDR_LOOPBACK(&six->sin6_addr);
	}
	snprintf(text, size, "%s:%u", inet_ntop(AF_INET, &four->sin_addr, host, sizeof(host)),
		 ntohs(four->sin_port));
	return ntohl(four->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

static int create_server(struct http *http)
{
	const struct timeval second = { 1, 0 };

	/* Clients could otherwise fill the log. */
	event_set_log_callback(ignore_message);
	http->stop_fd = eventfd(0, EFD_CLOEXEC);
	http->base = http->stop_fd < 0 ? NULL : event_base_new();
	if (!http->base)
		return -EMFILE;
	http->server = evhttp_new(http->base);
	http->sweep = event_new(http->base, -1, EV_PERSIST, on_sweep, http);
	http->stop = event_new(http->base, http->stop_fd, EV_READ, on_stop, http->base);
	if (!http->server || !http->sweep || !http->stop || event_add(http->sweep, &second) ||
	    event_add(http->stop, NULL))
		return -ENOMEM;
	evhttp_set_allowed_methods(http->server, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
	evhttp_set_max_headers_size(http->server, MAX_HEADERS_SIZE);
	evhttp_set_max_body_size(http->server, 0);
	evhttp_set_timeout(http->server, IDLE_SECONDS);
	evhttp_set_bevcb(http->server, on_client, http);
	evhttp_set_gencb(http->server, on_request, http);
	return 0;
}

static int listen_on(struct http *http, const struct http_options *options)
{
	char text[INET6_ADDRSTRLEN + 8];
	int err = create_server(http);

	if (!err) {
		http->listener = evconnlistener_new_bind(
			http->base, NULL, NULL,
			LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE, -1,
			(const struct sockaddr *)&options->address, options->address_size);
		err = http->listener ? 0 : -errno;
	}
	if (!http->listener) {
		describe(&options->address, text, sizeof(text));
		log_line("cannot listen on %s (%s); give another address with --listen", text,
			 strerror(-err));
		return err;
	}
	if (!evhttp_bind_listener(http->server, http->listener))
		out_of_memory();
	evconnlistener_set_error_cb(http->listener, on_accept_error);
	return 0;
}

int http__new(const struct http_options *options, struct pages *pages, struct http **result)
{
	struct http *http = xcalloc(1, sizeof(*http));
	int err = 0;

	http->pages = pages;
	http->stop_fd = -1;
	http->has_token = options->token_file;
	if (options->token_file)
		err = token__read(&http->token, options->token_file);
	if (!err && options->certificate)
		err = tls__new(options->certificate, options->key, &http->tls);
	if (!err)
		err = listen_on(http, options);
	if (err)
		http__free(http);
	else
		*result = http;
	return err;
}

static void *run(void *base)
{
	event_base_dispatch(base);
	return NULL;
}

int http__start(struct http *http)
{
	struct sockaddr_storage address = { 0 };
	socklen_t size = sizeof(address);
	char text[INET6_ADDRSTRLEN + 8];
	int err;

	getsockname(evconnlistener_get_fd(http->listener), (struct sockaddr *)&address, &size);
	err = -pthread_create(&http->thread, NULL, run, http->base);
	if (err) {
		log_line("cannot start a thread (%s); raise the limit on tasks", strerror(-err));
		return err;
	}
	http->is_running = true;
	if (!describe(&address, text, sizeof(text)) && !http->has_token)
		log_line("warning: whoever reaches this port can read process and function names; "
			 "add --token-file");
	log_line("listening on http%s://%s", http->tls ? "s" : "", text);
	return 0;
}

void http__free(struct http *http)
{
	if (!http)
		return;
	if (http->is_running) {
		pages__close(http->pages);
		eventfd_write(http->stop_fd, 1);
		pthread_join(http->thread, NULL);
	}
	if (http->server)
		evhttp_free(http->server);
	release_finished(http);
	if (http->sweep)
		event_free(http->sweep);
	if (http->stop)
		event_free(http->stop);
	if (http->base)
		event_base_free(http->base);
	if (http->stop_fd >= 0)
		close(http->stop_fd);
	SSL_CTX_free(http->tls);
	free(http);
}
