#include "agent/secrets.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "target/proc_file.h"
#include "util/log.h"

#define SCHEME "Bearer "
#define SPACES " \t\r\n"
#define MAX_TOKEN_LENGTH 4096

int token__read(struct token *token, const char *path)
{
	const char *word;
	size_t length;
	char *text;
	int err = proc_file__read(path, &text);

	if (err) {
		log_line("--token-file: cannot read %s (%s); give a file that holds the token",
			 path, strerror(-err));
		return err;
	}
	word = text + strspn(text, SPACES);
	length = strcspn(word, SPACES);
	if (!length || length > MAX_TOKEN_LENGTH || word[length + strspn(word + length, SPACES)]) {
		log_line("--token-file: %s must hold one word of at most %d bytes; make one with "
			 "`openssl rand -hex 32`",
			 path, MAX_TOKEN_LENGTH);
		err = -EINVAL;
	}
	SHA256((const unsigned char *)word, length, token->digest);
	explicit_bzero(text, strlen(text));
	free(text);
	return err;
}

bool token__admits(const struct token *token, const char *authorization)
{
	unsigned char digest[SHA256_DIGEST_LENGTH];

	if (!authorization || strncasecmp(authorization, SCHEME, strlen(SCHEME)) != 0)
		return false;
	authorization += strlen(SCHEME);
	authorization += strspn(authorization, " ");
	return SHA256((const unsigned char *)authorization, strlen(authorization), digest) &&
	       !CRYPTO_memcmp(digest, token->digest, sizeof(digest));
}

static int refuse(SSL_CTX *tls, const char *option, const char *path, const char *remedy)
{
	unsigned long code = ERR_peek_error();
	const char *reason = ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) :
						      ERR_reason_error_string(code);

	log_line("%s: cannot use %s (%s); give %s", option, path, reason ?: "unknown error",
		 remedy);
	SSL_CTX_free(tls);
	return -EINVAL;
}

int tls__new(const char *certificate, const char *key, SSL_CTX **result)
{
	/* Without one, OpenSSL would ask for it on a terminal that a service does not have. */
	static char no_passphrase[] = "";
	SSL_CTX *tls = SSL_CTX_new(TLS_server_method());

	if (!tls || !SSL_CTX_set_min_proto_version(tls, TLS1_2_VERSION) ||
	    !SSL_CTX_use_certificate_chain_file(tls, certificate))
		return refuse(tls, "--tls-cert", certificate, "a certificate chain in PEM");
	SSL_CTX_set_default_passwd_cb_userdata(tls, no_passphrase);
	if (!SSL_CTX_use_PrivateKey_file(tls, key, SSL_FILETYPE_PEM) ||
	    !SSL_CTX_check_private_key(tls))
		return refuse(tls, "--tls-key", key, "the certificate's key, in PEM, unencrypted");
	/* Clients must not be able to make the agent grow. */
	SSL_CTX_set_session_cache_mode(tls, SSL_SESS_CACHE_OFF);
	*result = tls;
	return 0;
}
