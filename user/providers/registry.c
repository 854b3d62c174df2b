#include "providers/registry.h"

#include <assert.h>
#include <string.h>
#include <strings.h>

#include "providers/oom.h"
#include "util/mem.h"

bool provider_choice__add(struct provider_choice *choice, const char *name)
{
	bool is_known = !strcasecmp(name, "auto");

	choice->automatic |= is_known;
	for (size_t i = 0; i < provider_count; i++) {
		if (!providers[i]->serves && !strcasecmp(name, providers[i]->name)) {
			choice->named |= 1U << i;
			is_known = true;
		}
	}
	return is_known;
}

static const char *excludes(const struct provider_choice *choice, size_t index,
			    provider_mask present)
{
	const struct provider *provider = providers[index];

	if (present & provider_bit(provider->better_route))
		return "a better route is there";
	if (choice->named & 1U << index)
		return NULL;
	if (!choice->automatic || provider->on_request)
		return "not in --probes";
	if (provider->needs && !(present & provider_bit(provider->needs)))
		return "the process has no driver for it; name it in --probes";
	return NULL;
}

const char *provider_choice__excludes(const struct provider_choice *choice, size_t index,
				      provider_mask present)
{
	const struct provider *const *served = providers[index]->serves;

	if (!served)
		return excludes(choice, index, present);
	for (; *served; served++)
		if (present & provider_bit(*served) &&
		    !excludes(choice, (size_t)__builtin_ctz(provider_bit(*served)), present))
			return NULL;
	return "no allocator that needs it is probed";
}

void provider_names(provider_mask mask, const char *names[MAX_PROVIDERS + 1])
{
	size_t count = 0;

	for (size_t i = 0; i < provider_count; i++)
		if (mask & 1U << i && !providers[i]->serves &&
		    (!count || strcmp(names[count - 1], providers[i]->name) != 0))
			names[count++] = providers[i]->name;
	names[count] = NULL;
}

void provider_routes(provider_mask mask, const char *routes[MAX_PROVIDERS + 1])
{
	for (size_t i = 0; i < provider_count; i++)
		if (mask & 1U << i && providers[i]->route)
			*routes++ = providers[i]->route;
	*routes = NULL;
}

struct vocabulary registry__vocabulary(void)
{
	static const struct type *types[MAX_ROWS + 1];
	static const char *plumbing[MAX_ROWS + 1];
	size_t type_count = 0, pattern_count = 0;

	for_each_provider(provider) {
		for (const struct type *const *at = provider->types; at && *at; at++)
			types[type_count++] = *at;
		for (const char *const *at = provider->plumbing; at && *at; at++)
			plumbing[pattern_count++] = *at;
	}
	return (struct vocabulary){ types, plumbing };
}

size_t registry__row_count(void)
{
	size_t count = 0;

	for (size_t i = 0; i < provider_count; i++)
		count += providers[i]->row_count;
	assert(count <= MAX_ROWS);
	return count;
}

/* Turns *index into one within the provider. Returns provider_count if it is past the end. */
static size_t locate(size_t *index)
{
	size_t provider = 0;

	while (provider < provider_count && *index >= providers[provider]->row_count)
		*index -= providers[provider++]->row_count;
	return provider;
}

const struct probe_row *registry__row(size_t index)
{
	size_t provider = locate(&index);

	return provider < provider_count ? &providers[provider]->rows[index] : NULL;
}

size_t registry__provider_of(size_t row_index)
{
	return locate(&row_index);
}

bool probe_row__releases(const struct probe_row *row)
{
	enum action action = row->family->action;

	return action == ACTION_FREE || action == ACTION_UNMAP || action == ACTION_CLOSE_DEVICE ||
	       action == ACTION_CLOSE_GROUP || action == ACTION_CARVE;
}

enum unstored probe_row__tolerates(const struct probe_row *row)
{
	if (row->reads)
		return UNSTORED_NOTHING;
	for (size_t i = 0; i < OPERAND_COUNT; i++)
		if (row->operands[i].load == LOAD_AT_RETURN)
			return UNSTORED_KNOWN;
	return UNSTORED_ANYTHING;
}

static unsigned int keyspace_of(const struct probe_family *family)
{
	return family->keyspace ? family->keyspace->number : 0;
}

static enum sampling sampling_of(const struct probe_row *row)
{
	const struct probe_family *family = row->family;

	if (!declared_keyspaces[keyspace_of(family)]->is_sampled ||
	    (family->action != ACTION_ALLOC && family->action != ACTION_FREE))
		return SAMPLE_EXEMPT;
	return row->sampling;
}

static struct row_spec spec_of(const struct probe_row *row, size_t row_index)
{
	struct row_spec spec = { .provider = (__u8)registry__provider_of(row_index),
				 .flags = row->flags,
				 .layer = row->layer,
				 .tolerates = (__u8)probe_row__tolerates(row),
				 .sampling = (__u8)sampling_of(row),
				 .keyspace = (__u8)keyspace_of(row->family),
				 .success = (__u8)row->family->success };
	const struct provider *hider = providers[spec.provider]->hidden_by;

	spec.hidden_by = hider ? (__u8)__builtin_ctz(provider_bit(hider)) : spec.provider;
	if (row->family->action == ACTION_ALLOC)
		spec.flags |= ROW_ALLOCATES;
	if (probe_row__releases(row))
		spec.flags |= ROW_RELEASES;
	memcpy(spec.operands, row->operands, sizeof(spec.operands));
	return spec;
}

void registry__fill_specs(struct settings *settings)
{
	const struct probe_row *row;
	__u16 read_count = 0, family_count = 0;

	for (size_t i = 0; i < registry__row_count() && (row = registry__row(i)); i++) {
		struct row_spec *spec = &settings->rows[i];
		size_t first = 0;

		*spec = spec_of(row, i);
		while (registry__row(first)->family != row->family)
			first++;
		assert(family_count <= UINT8_MAX);
		spec->family = first < i ? settings->rows[first].family : (__u8)family_count++;
		if (row == libc_maps_provider.rows)
			settings->system_call_rows = (__u32)i;
		spec->first_read = read_count;
		for (const struct read_spec *read = row->reads; read && read->size; read++) {
			assert(read_count < MAX_READS && spec->read_count < MAX_ROW_READS);
			assert(read->to + read->size <= MAX_PAYLOAD);
			settings->reads[read_count++] = *read;
			spec->read_count++;
		}
	}
}

bool registry__decode(const struct call_record *record, struct operation *op)
{
	const struct probe_row *row = registry__row(record->row);
	const struct probe_row *outer = registry__row(record->outer_row);
	const struct probe_family *family;

	if (!row || !outer)
		return false;
	family = row->family;
	*op = (struct operation){
		.action = family->action,
		.keyspace = keyspace_of(family),
		.flags = family->operation_flags,
		.layer = row->layer,
		.chain = record->chain,
		.announced = probe_row__releases(row) && family->success != SUCCESS_AT_ENTRY,
		.tid = (pid_t)record->tid,
		.time_ns = record->time_ns,
		.name = outer->name ? outer->name : outer->symbol,
		.key = record->operands[OPERAND_ADDRESS],
		.address = record->operands[OPERAND_ADDRESS],
		.size = record->operands[OPERAND_SIZE],
		.requested_size = record->outer_size,
		.kind = { .type = family->type, .device = NO_DEVICE, .host_device = NO_DEVICE },
	};
	/* The outer call knows what kind of memory was asked for, the inner what was given. */
	if (outer != row && outer->describe && row->flags & ROW_NEEDS_OUTER)
		outer->describe(record->operands, op);
	if (row->describe)
		row->describe(record->operands, op);
	/* free(NULL), and the NULL that an allocation of nothing returns. */
	if (family->success != SUCCESS_IF_ZERO && !op->address && !op->size)
		op->action = ACTION_NONE;
	return true;
}

/* BPF stops after the last byte that it read. The rest of what @row's reads can fill is zeroes. */
static void copy_payload(char *payload, const struct probe_row *row, const void *sent, size_t size)
{
	size_t end = size;

	for (const struct read_spec *read = row->reads; read && read->size; read++)
		if ((size_t)read->to + read->size > end)
			end = (size_t)read->to + read->size;
	memset(mempcpy(payload, sent, size), 0, end - size + 1);
}

void registry__take(struct call_reader *reader, const struct call_record *record, size_t size,
		    struct operation *op)
{
	_Alignas(8) char payload[MAX_PAYLOAD + 1];
	const struct call call = { registry__row(record->row), record->kind,	 record->code,
				   record->unsampled,	       record->operands, payload };
	enum sampling sampling;

	assert(call.row); /* or it would not have been decoded */
	sampling = sampling_of(call.row);
	if (sampling != SAMPLE_EXEMPT && sampling != SAMPLE_ALWAYS)
		op->sample_bytes = matcher__ledger(reader->matcher)->model->sample_bytes;

	if (call.row->take) {
		copy_payload(payload, call.row, record + 1, size - sizeof(*record));
		call.row->take(reader, &call, op);
	} else {
		call_reader__apply(reader, &call, op);
	}
	if (call.kind == RECORD_FAILED || reader->held_ooms.count)
		ooms__observe(reader, &call, op);
}
