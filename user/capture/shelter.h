/* Keeps a SIGKILL from interrupting the removal of a probe.
 *
 * The kernel cannot write a target's pages for a task with SIGKILL pending. If that arrives while a
 * link is being closed, the breakpoints stay for the target's lifetime. So a link is released by
 * the exit of a short-lived process. If none can be started, the caller closes it itself.
 */
#pragma once

/* Returns once @fd has been released. The caller must have blocked all signals. */
void shelter__close(int fd);
