/* Nothing here allocates, because running out of memory is reported through it. */
#include "util/log.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "util/stderr_queue.h"
#include "util/utf8.h"

#define PREFIX "memscope-bpf: "
#define ERASE_LINE "\r\033[K"
#define MAX_MESSAGE 4096
#define MAX_STATUS 512
#define DEFAULT_COLUMNS 80
#define ESCAPE_LENGTH 4
#define MAX_ESCAPED (MAX_MESSAGE * ESCAPE_LENGTH)
#define MAX_SHOWN_CHARACTER (4 * ESCAPE_LENGTH + 1)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* What the terminal's last line shows; empty if nothing. */
static char status[MAX_STATUS];
/* Messages that found no room, and have not been owned up to yet. */
static unsigned long dropped;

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

/* Call it under the lock. */
static bool add_line(const char *message)
{
	static char line[sizeof(ERASE_LINE PREFIX) + MAX_ESCAPED + sizeof(status)];

	snprintf(line, sizeof(line), "%s" PREFIX "%s\n%s", status[0] ? ERASE_LINE : "", message,
		 status);
	return stderr_queue__add(line);
}

static void report_dropped(void)
{
	char message[128];

	pthread_mutex_lock(&lock);
	snprintf(message, sizeof(message), "dropped %lu message%s while stderr was not being read",
		 dropped, dropped == 1 ? "" : "s");
	if (dropped && add_line(message))
		dropped = 0;
	pthread_mutex_unlock(&lock);
}

int log_stop_blocking(void)
{
	return stderr_queue__start(report_dropped);
}

void log_flush(void)
{
	stderr_queue__drain();
}

void log_closing_text(const char *text)
{
	char piece[MAX_MESSAGE];

	for (; *text && stderr_queue__drain(); text += strlen(piece)) {
		snprintf(piece, sizeof(piece), "%s", text);
		stderr_queue__add(piece);
	}
	pthread_mutex_lock(&lock);
	dropped += *text != '\0';
	pthread_mutex_unlock(&lock);
}

void log_line(const char *format, ...)
{
	static char message[MAX_MESSAGE], escaped[MAX_ESCAPED];
	int saved_errno = errno;
	va_list args;

	pthread_mutex_lock(&lock);
	va_start(args, format);
	if (vsnprintf(message, sizeof(message), format, args) >= MAX_MESSAGE)
		memcpy(message + sizeof(message) - sizeof("..."), "...", sizeof("..."));
	va_end(args);
	escape(escaped, sizeof(escaped), message);
	dropped += !add_line(escaped);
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
	char next[MAX_STATUS] = "";

	/* A wrapped line cannot be erased. No character has more columns than bytes. */
	if (text && columns)
		escape(next, columns < sizeof(next) ? columns : sizeof(next), text);
	snprintf(line, sizeof(line), ERASE_LINE "%s", next);
	pthread_mutex_lock(&lock);
	/* A status that has to queue would be stale, and would take the room of messages. */
	if (!columns ||
	    ((next[0] ? stderr_queue__is_empty() : status[0]) && stderr_queue__add(line)))
		memcpy(status, next, sizeof(status));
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
