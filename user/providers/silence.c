#include "providers/silence.h"

#include <stdlib.h>

#include "trace/device_parts.h"
#include "util/mem.h"
#include "util/text.h"

#define LEAST_GROWTH (32ULL << 20)

struct silence {
	uint64_t first_rss;
	uint64_t told_growth; /* 0 while there is no warning */
};

/* One provider's silence is news if it has a known cause; otherwise only that of all. */
static const struct provider *silent_provider(const struct call_reader *reader,
					      const struct amount *allocated)
{
	const struct provider *first = NULL;
	uint32_t heard = 0;
	bool is_any_heard = false;

	for (unsigned int i = 0; i < keyspace_count; i++)
		heard |= allocated[i].blocks ? 1U << i : 0;
	for_each_provider(provider) {
		uint32_t keyspaces = provider_keyspaces(reader->probed & provider_bit(provider));

		if (!keyspaces || provider->serves || provider->on_request)
			continue;
		if (!(keyspaces & heard) && provider->silence_hint)
			return provider;
		is_any_heard |= (keyspaces & heard) != 0;
		first = first ?: provider;
	}
	return is_any_heard ? NULL : first;
}

void silence__check(struct call_reader *reader, const struct amount *allocated, uint64_t rss)
{
	static const struct provider_state kind = { .size = sizeof(struct silence) };
	const struct provider *silent = silent_provider(reader, allocated);
	const struct ledger *ledger = matcher__ledger(reader->matcher);
	struct silence *silence = call_reader__state(reader, &kind);
	char bytes[BYTES_TEXT_SIZE], *text;
	uint64_t growth;

	silence->first_rss = silence->first_rss ?: rss;
	growth = rss > silence->first_rss ? rss - silence->first_rss : 0;
	if (!silent && silence->told_growth) {
		silence->told_growth = 0;
		model__warn(ledger->model, ledger->pid, SILENT_PROBES, NULL);
	}
	if (!silent || growth < LEAST_GROWTH || growth < 2 * silence->told_growth)
		return;
	silence->told_growth = growth;
	text = xasprintf(
		"pid %d: its %s probes saw no allocation while its resident memory grew by %s or more; %s",
		ledger->pid, silent->name, format_bytes(bytes, growth),
		silent->silence_hint ?: "that memory comes from another allocator");
	model__warn(ledger->model, ledger->pid, SILENT_PROBES, text);
	free(text);
}
