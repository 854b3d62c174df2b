/* Nothing here allocates, because running out of memory is reported through it. */
#include "util/log.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "util/utf8.h"
#include "util/write_all.h"

#define PREFIX "memscope-bpf: "
#define ERASE_LINE "\r\033[K"
#define MAX_MESSAGE 4096
#define MAX_STATUS 512
#define DEFAULT_COLUMNS 80
#define ESCAPE_LENGTH 4
#define MAX_SHOWN_CHARACTER (4 * ESCAPE_LENGTH + 1)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* What the terminal's last line shows; empty if nothing. */
static char status[MAX_STATUS];

void log_reserve_stderr(void)
{
	int null;

	if (fcntl(STDERR_FILENO, F_GETFD) >= 0)
		return;
	null = open("/dev/null", O_WRONLY | O_CLOEXEC);
	if (null >= 0 && null != STDERR_FILENO) {
		dup3(null, STDERR_FILENO, O_CLOEXEC);
		close(null);
	}
}

static bool is_control(uint32_t c)
{
	return c < 0x20 || (c >= 0x7f && c <= 0x9f) || c == 0x61c || c == 0x200e || c == 0x200f ||
	       (c >= 0x2028 && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
}

/* Puts the harmless form of the first character in @shown, and returns the text after it. */
static const char *show_character(const char *text, char shown[MAX_SHOWN_CHARACTER])
{
	uint32_t code_point;
	size_t length = utf8_decode(text, &code_point);

	if (length && !is_control(code_point)) {
		memcpy(shown, text, length);
		shown[length] = '\0';
		return text + length;
	}
	if (!length)
		length = 1;
	for (size_t i = 0; i < length; i++)
		snprintf(shown + i * ESCAPE_LENGTH, ESCAPE_LENGTH + 1, "\\x%02x",
			 (unsigned char)text[i]);
	return text + length;
}

/* Copies as many whole characters as fit. */
static void escape(char *out, size_t size, const char *text)
{
	char shown[MAX_SHOWN_CHARACTER];
	size_t used = 0;

	while (*text) {
		size_t length;

		text = show_character(text, shown);
		length = strlen(shown);
		if (used + length >= size)
			break;
		memcpy(out + used, shown, length);
		used += length;
	}
	out[used] = '\0';
}

/* With `2>&1 | head`, reporting the closed pipe would itself raise SIGPIPE. */
static void write_stderr(const char *text)
{
	sigset_t pipe_signal, old;

	sigemptyset(&pipe_signal);
	sigaddset(&pipe_signal, SIGPIPE);
	pthread_sigmask(SIG_BLOCK, &pipe_signal, &old);
	if (write_all(STDERR_FILENO, text, strlen(text)) == -EPIPE)
		sigtimedwait(&pipe_signal, NULL, &(struct timespec){ 0 });
	pthread_sigmask(SIG_SETMASK, &old, NULL);
}

void log_line(const char *format, ...)
{
	static char message[MAX_MESSAGE], escaped[MAX_MESSAGE * ESCAPE_LENGTH];
	static char line[sizeof(ERASE_LINE PREFIX) + sizeof(escaped) + sizeof(status)];
	int saved_errno = errno;
	va_list args;

	pthread_mutex_lock(&lock);
	va_start(args, format);
	if (vsnprintf(message, sizeof(message), format, args) >= MAX_MESSAGE)
		memcpy(message + sizeof(message) - sizeof("..."), "...", sizeof("..."));
	va_end(args);
	escape(escaped, sizeof(escaped), message);
	snprintf(line, sizeof(line), "%s" PREFIX "%s\n%s", status[0] ? ERASE_LINE : "", escaped,
		 status);
	write_stderr(line);
	pthread_mutex_unlock(&lock);
	errno = saved_errno;
}

/* Returns 0 where no status belongs: off a terminal, or over the prompt as a background job. */
static size_t status_columns(void)
{
	const char *terminal = getenv("TERM");
	struct winsize window;
	pid_t foreground;

	if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) || (terminal && !strcmp(terminal, "dumb")))
		return 0;
	foreground = tcgetpgrp(STDERR_FILENO);
	if (foreground > 0 && foreground != getpgrp())
		return 0;
	return window.ws_col ? window.ws_col : DEFAULT_COLUMNS;
}

void log_status(const char *text)
{
	char line[sizeof(ERASE_LINE) + sizeof(status)];
	int saved_errno = errno;
	size_t columns = status_columns();
	bool was_shown;

	pthread_mutex_lock(&lock);
	was_shown = status[0];
	status[0] = '\0';
	/* A wrapped line cannot be erased. No character has more columns than bytes. */
	if (text && columns)
		escape(status, columns < sizeof(status) ? columns : sizeof(status), text);
	if (columns && (was_shown || status[0])) {
		snprintf(line, sizeof(line), ERASE_LINE "%s", status);
		write_stderr(line);
	}
	pthread_mutex_unlock(&lock);
	errno = saved_errno;
}

void print_untrusted(FILE *out, const char *text)
{
	char shown[MAX_SHOWN_CHARACTER];

	while (*text) {
		text = show_character(text, shown);
		fputs(shown, out);
	}
}
