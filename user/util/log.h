/* Everything that goes to stderr, so that messages and the live status line do not collide. */
#pragma once

#include <stdio.h>

/* Call it before opening anything. With stderr closed, the next file opened could take its number,
 * and messages would be written into a trace.
 */
void log_reserve_stderr(void);

/* From here on no message waits for stderr: those that find no room are dropped, and counted in a
 * later one. It starts a thread, and log_flush() must then come before the exit.
 */
int log_stop_blocking(void);
/* Both wait for as long as stderr is being read, so they are for when the capture is over. */
void log_flush(void);
void log_closing_text(const char *text);

/* One line, prefixed with the program's name. Control characters in it are made harmless. */
void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Redraws the status line, or erases it if @text is NULL. Does nothing off a terminal. */
void log_status(const char *text);

/* Prints text from a target so that it cannot steer a terminal: control characters (C0, DEL, C1,
 * bidirectional overrides) and invalid UTF-8 come out as \xNN.
 */
void print_untrusted(FILE *out, const char *text);
