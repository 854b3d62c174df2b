#include "providers/list.h"

#include "util/mem.h"

#define ADDRESS_OF(name) &(name),

const struct provider *const providers[] = { EACH_PROVIDER(ADDRESS_OF) };
const size_t provider_count = ARRAY_SIZE(providers);
_Static_assert(ARRAY_SIZE(providers) <= MAX_PROVIDERS, "a provider_mask has a bit for each");
_Static_assert(KEYSPACE_COUNT <= MAX_KEYSPACES, "BPF has a counter for each keyspace");

static uint32_t keyspaces_of[ARRAY_SIZE(providers)];

/* Keyspaces are found through the rows and domains, so that no list of them can be forgotten. */
__attribute__((constructor)) static void declare_keyspaces(void)
{
	uint32_t of_domains = 0;

	for (size_t i = 0; i < provider_count; i++) {
		for (size_t row = 0; row < providers[i]->row_count; row++) {
			const struct probe_family *family = providers[i]->rows[row].family;

			if (family->keyspace && family->action != ACTION_NONE)
				keyspaces_of[i] |= keyspace__declare(family->keyspace);
		}
		for (const struct pool_domain *at = providers[i]->domains; at && at->name; at++)
			of_domains |= keyspace__declare(at->keyspace);
	}
	for (size_t i = 0; i < provider_count; i++)
		keyspaces_of[i] |= providers[i]->hears_domains ? of_domains : 0;
}

provider_mask provider_bit(const struct provider *provider)
{
	for (size_t i = 0; i < provider_count; i++)
		if (providers[i] == provider)
			return 1U << i;
	return 0;
}

uint32_t provider_keyspaces(provider_mask mask)
{
	uint32_t found = 0;

	for (size_t i = 0; i < provider_count; i++)
		found |= mask & 1U << i ? keyspaces_of[i] : 0;
	return found;
}
