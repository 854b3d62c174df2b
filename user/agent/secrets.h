/* The certificate and the bearer token. The functions that read one log one line on failure. */
#pragma once

#include <openssl/sha.h>
#include <openssl/ssl.h>
#include <stdbool.h>

/* Only a digest is kept, so that comparing tells a client neither the length nor a prefix. */
struct token {
	unsigned char digest[SHA256_DIGEST_LENGTH];
};

int token__read(struct token *token, const char *path);
/* @authorization is the header's value, or NULL. */
bool token__admits(const struct token *token, const char *authorization);

int tls__new(const char *certificate, const char *key, SSL_CTX **result);
