#include "stacks/rule_table.h"

uint64_t rule_table__find(const volatile struct rule_bucket *table, uint64_t salt, uint64_t pc)
{
	uint64_t key = rule_key(salt, pc);
	const volatile struct rule_entry *entries = table[rule_bucket_of(key)].entries;

	for (int i = 0; i < RULES_PER_BUCKET; i++)
		if ((entries[i].check ^ entries[i].rule) == key)
			return entries[i].rule;
	return 0;
}

/* The newest rule takes the slot that BPF tries first, and the oldest falls out. One that is still
 * in use is simply learnt again.
 */
void rule_table__add(volatile struct rule_bucket *table, uint64_t salt, uint64_t pc, uint64_t rule)
{
	uint64_t key = rule_key(salt, pc);
	volatile struct rule_entry *entries = table[rule_bucket_of(key)].entries;

	for (int i = RULES_PER_BUCKET - 1; i > 0; i--) {
		entries[i].rule = entries[i - 1].rule;
		entries[i].check = entries[i - 1].check;
	}
	entries[0].rule = rule;
	entries[0].check = key ^ rule;
}
