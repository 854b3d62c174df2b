/* The injector that this library displaces, such as msprof's. It still gets every call. */
#pragma once

#include "abi.h"
#include "domain.h"

/* A function that the peer lacks is NULL, as all are without a peer. */
extern struct mstx_tables peer_tables __attribute__((visibility("hidden")));
#define PEER (peer_tables.slots.api)

/* Only the first call acts. */
void peer__connect(void);

/*
 * The search for a peer can find this library again, or its copy under another name. That one must
 * step aside for the injector after it, or every probe would fire twice.
 */
bool peer__is_search(mstx_table_getter get_table);
int peer__step_aside(mstx_table_getter get_table);

/* These put the peer's handles in place of ours. Each needs the peer's function of its name. */
void peer__heap_register(const struct domain *domain, const struct mstx_heap_desc *desc,
			 uint64_t heap);
void peer__heap_unregister(const struct domain *domain, uint64_t heap);
void peer__regions_register(const struct domain *domain, const struct mstx_register_batch *batch);
void peer__regions_unregister(const struct domain *domain,
			      const struct mstx_unregister_batch *batch);
void peer__permissions_assign(const struct domain *domain,
			      const struct mstx_permissions_batch *batch);
