/* Rebuilds one address space's blocks from its calls, in ring order. */
#pragma once

#include "model/ledger.h"

struct matcher;

struct matcher *matcher__new(struct model *model, pid_t pid);
/* Writes out what is left in @state or as unknown, and frees @matcher, which may be NULL. */
void matcher__close(struct matcher *matcher, enum block_state state);

/* A releasing call was entered. Its outcome follows, unless something unwinds through it. */
void matcher__begin(struct matcher *matcher, const struct operation *op);
/* The release that began has come to nothing, and needs no event. */
void matcher__withdraw(struct matcher *matcher, const struct operation *op);
void matcher__succeed(struct matcher *matcher, const struct operation *op);
void matcher__fail(struct matcher *matcher, const struct operation *op, int code);
void matcher__lose(struct matcher *matcher, struct loss loss);
/* Calls went unseen that may have freed blocks of these keyspaces. A loss only if there are any. */
void matcher__lose_keyspaces(struct matcher *matcher, const char *cause, uint32_t keyspaces);
/* The keyspaces whose pool blocks come by a better route than @layer. */
uint32_t matcher__routed_above(const struct matcher *matcher, unsigned int layer);
/* Returns those of @keyspaces whose calls have gone unseen since they were last asked about. */
uint32_t matcher__take_gaps(struct matcher *matcher, uint32_t keyspaces);
/* The blocks of @group in these keyspaces may have been freed: they end as unknown. */
#define ANY_GROUP UINT64_MAX
void matcher__lose_group(struct matcher *matcher, const char *cause, uint32_t keyspaces,
			 uint64_t group);

/* Puts off an allocation until its thread's next call, which may tell more about it. It takes
 * effect sooner if something else depends on it, or if that call is long in coming.
 */
void matcher__hold(struct matcher *matcher, const struct operation *op);
/* The allocation that the thread has on hold, for the caller to complete; or NULL. */
struct operation *matcher__held(struct matcher *matcher, pid_t tid);
void matcher__expire_held(struct matcher *matcher, uint64_t time_ns);

/* The driver's block that holds @address, directly or through a mapping; or NULL. */
const struct block *matcher__driver_block(struct matcher *matcher, uint64_t address);
bool matcher__has_calls_under_way(const struct matcher *matcher);
struct ledger *matcher__ledger(struct matcher *matcher);
