/* The agent's read-only endpoints. They have a thread of their own, so that no client, handshake
 * or flood holds the capture up.
 */
#pragma once

#include <sys/socket.h>

#include "agent/pages.h"

struct http_options {
	struct sockaddr_storage address;
	int address_size;
	const char *certificate, *key; /* PEM files; both or neither */
	const char *token_file;	       /* may be NULL */
};

struct http;

/* Takes ADDRESS:PORT, with the address numeric, `localhost` or empty. Port 0 is any free one. */
bool http_options__set_address(struct http_options *options, const char *text);

/* Reads the secrets and binds the port, which may take privileges. Logs one line on failure. */
int http__new(const struct http_options *options, struct pages *pages, struct http **result);
/* Starts answering, and logs where. */
int http__start(struct http *http);
void http__free(struct http *http);
