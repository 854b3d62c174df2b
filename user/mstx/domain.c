/*
 * torch_npu creates its domain anew for every allocation, so finding a name is a hot path. The
 * table takes no lock, which also makes it safe across fork.
 */
#include "domain.h"

#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define DOMAINS_MAX 4096
#define INDEX_SIZE (2 * DOMAINS_MAX)

/* Set aside, since one of these that fell back on the default domain would get wild writes. */
static struct domain reserved[] = {
	{ .name = "ptaCaching", .ignores_handles = true },
	{ .name = "ptaWorkspace", .ignores_handles = true },
	{ .name = "msleaks", .ignores_handles = true },
	{ .name = "mindsporeMemPool", .ignores_handles = true },
};
static struct domain default_domain;
static struct domain domains[DOMAINS_MAX];
static atomic_uint domain_count;
static struct domain *_Atomic by_name[INDEX_SIZE];

static uint32_t hash_name(const char *name)
{
	uint32_t hash = 0;

	while (*name)
		hash = hash * 33 + (unsigned char)*name++;
	return (hash * 0x9e3779b1U) >> 16;
}

static struct domain *new_domain(const char *name)
{
	unsigned int index = domain_count;

	for (size_t i = 0; i < sizeof(reserved) / sizeof(*reserved); i++)
		if (!strcmp(name, reserved[i].name))
			return &reserved[i];
	do {
		if (index == DOMAINS_MAX)
			return NULL;
	} while (!atomic_compare_exchange_weak(&domain_count, &index, index + 1));
	domains[index].name = strdup(name);
	return domains[index].name ? &domains[index] : NULL;
}

void *domain__create(const char *name)
{
	struct domain *fresh = NULL;

	if (!name)
		return NULL;
	/* The index never fills, so the search ends. */
	for (uint32_t i = hash_name(name);; i++) {
		struct domain *_Atomic *slot = &by_name[i % INDEX_SIZE];
		struct domain *found = *slot;

		if (!found) {
			if (!fresh)
				fresh = new_domain(name);
			if (!fresh || atomic_compare_exchange_strong(slot, &found, fresh))
				return fresh;
		}
		if (!strcmp(found->name, name))
			return found;
	}
}

static bool is_element(const void *handle, const struct domain *array, size_t bytes)
{
	uintptr_t offset = (uintptr_t)handle - (uintptr_t)array;

	return offset < bytes && offset % sizeof(*array) == 0;
}

struct domain *domain__from_handle(void *handle)
{
	if (!handle)
		return &default_domain;
	if (is_element(handle, reserved, sizeof(reserved)) ||
	    is_element(handle, domains, sizeof(domains)))
		return handle;
	return NULL;
}
