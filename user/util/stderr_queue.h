/* The way to stderr. A terminal after Ctrl-S, a hung ssh or an unread pipe blocks whoever writes to
 * it, and O_NONBLOCK would change it for the shell too. So a thread does the writing.
 */
#pragma once

#include <stdbool.h>

/* Until this is called, and for a regular file, text is written at once. @on_drained runs on the
 * thread each time that it has caught up.
 */
int stderr_queue__start(void (*on_drained)(void));
/* Never waits for the reader. Takes all of @text, or none and returns false. */
bool stderr_queue__add(const char *text);
bool stderr_queue__is_empty(void);
/* Waits until all is written. Returns false once the reader has taken nothing for two seconds. */
bool stderr_queue__drain(void);
