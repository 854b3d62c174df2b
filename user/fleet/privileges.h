/* What the agent gives up once it is set up. */
#pragma once

/* Keeps CAP_SYS_ADMIN, CAP_SYS_PTRACE, CAP_DAC_READ_SEARCH and CAP_LEASE, and gives up the rest for
 * good. Capabilities belong to a thread, so call it before starting any.
 */
int privileges__drop(void);
