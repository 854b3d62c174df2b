/* Keeps a SIGKILL of the tracer from interrupting work on the target's code.
 *
 * The kernel cannot write a target's pages for a task with SIGKILL pending. If that arrives while a
 * link is being closed, or a half-made one undone, the breakpoints stay for the target's lifetime.
 * So both happen in short-lived processes that share the tracer's memory but not its signals. If
 * none can be started, the tracer does the work itself.
 */
#pragma once

/* Returns what @work returns. It shares the caller's descriptors. */
int shelter__run(int (*work)(void *), void *argument);
/* Returns once @fd has been released. */
void shelter__close(int fd);
