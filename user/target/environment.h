/* A process's environment as it is now. /proc/PID/environ shows the bytes from the exec, which
 * miss what the program has set since, and which setproctitle overwrites.
 */
#pragma once

#include <sys/types.h>

/* Returns a NULL-terminated list of NAME=VALUE, or NULL if it cannot be read. */
char **environment__read(pid_t tid);
/* NULL if @name is not set, or if @environment is NULL. */
const char *environment__get(char *const *environment, const char *name);
void environment__free(char **environment);
