/* Rebuilds one address space's blocks from its calls, in ring order. */
#pragma once

#include "model/ledger.h"

struct books;

struct books *books__new(struct model *model, pid_t pid);
/* Writes out what is left in @state or as unknown, and frees @books, which may be NULL. */
void books__close(struct books *books, enum block_state state);

/* A releasing call was entered. Its outcome follows, unless something unwinds through it. */
void books__begin(struct books *books, const struct operation *op);
/* The release that began has come to nothing, and needs no event. */
void books__withdraw(struct books *books, const struct operation *op);
void books__succeed(struct books *books, const struct operation *op);
void books__fail(struct books *books, const struct operation *op, int code);
void books__lose(struct books *books, struct loss loss);
/* Calls went unseen that may have freed blocks of these keyspaces. A loss only if there are any. */
void books__lose_keyspaces(struct books *books, const char *cause, uint32_t keyspaces);
/* The keyspaces whose pool blocks come by a better route than @layer. */
uint32_t books__routed_above(const struct books *books, unsigned int layer);
/* Returns those of @keyspaces whose calls have gone unseen since they were last asked about. */
uint32_t books__take_gaps(struct books *books, uint32_t keyspaces);
/* The blocks of @group in these keyspaces may have been freed: they end as unknown. */
#define ANY_GROUP UINT64_MAX
void books__lose_group(struct books *books, const char *cause, uint32_t keyspaces, uint64_t group);

/* Puts off an allocation until its thread's next call, which may tell more about it. It takes
 * effect sooner if something else depends on it, or if that call is long in coming.
 */
void books__hold(struct books *books, const struct operation *op);
/* The allocation that the thread has on hold, for the caller to complete; or NULL. */
struct operation *books__held(struct books *books, pid_t tid);
void books__expire_held(struct books *books, uint64_t time_ns);

/* The driver's block that holds @address, directly or through a mapping; or NULL. */
const struct block *books__driver_block(struct books *books, uint64_t address);
bool books__has_calls_under_way(const struct books *books);
struct ledger *books__ledger(struct books *books);
