/* Where the trace goes. A thread compresses and writes, so a slow reader never stalls the caller.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct output;

/* NULL or "-" is stdout; a name ending in .gz compresses. A file is private, belongs to the user
 * who ran sudo, and is not opened through a symlink. An earlier one stays until the first write,
 * and then becomes PATH.old. Logs one line on failure.
 */
int output__open(const char *path, struct output **output);
/* Compresses onto a file that stays the caller's, and fails with -EFBIG rather than let it pass
 * @limit bytes. Such an output logs nothing.
 */
int output__compress_to(int fd, size_t limit, struct output **output);
bool output__is_stdout(const struct output *output);

/* Queues a copy of whole lines, which then reach the reader without further prompting. */
void output__write(struct output *output, const char *data, size_t size);
/* True while several MiB are queued: the caller should produce no more than it must. */
bool output__is_backlogged(struct output *output);
/* Blocks until the backlog has cleared, or writing has failed. */
void output__wait(struct output *output);
/* True once a write has failed or the reader of a pipe has gone. Later writes are dropped. */
bool output__has_failed(struct output *output);

/* Writes out the rest and frees @output, which may be NULL. Logs one line if anything failed. */
int output__close(struct output *output);
