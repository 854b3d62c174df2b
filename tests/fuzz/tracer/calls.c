/* Call records of every row, with any operands and payloads that BPF could send, into the books. */
#include <string.h>

#include "input.h"
#include "providers/oom.h"
#include "providers/registry.h"
#include "trace.h"

#define MAX_RECORDS 64
#define NEARBY_ROWS 6

struct message {
	struct call_record record;
	char payload[MAX_PAYLOAD];
};

/* Returns how many bytes it filled. */
static size_t fill_read(struct input *input, const struct read_spec *read, char *to)
{
	size_t size = read->size;

	if (read->kind == READ_TEXT) {
		uint8_t choice = input__byte(input);

		size = (choice < 240 ? choice % 20 : size - 1) % size;
		input__bytes(input, to, size);
		to[size] = '\0';
		return size + 1;
	}
	if (read->kind == READ_ARRAY)
		size = input__byte(input) % 8 * read->stride % (size + 1);
	for (size_t at = 0; at < size; at += 8) {
		uint64_t word = input__word(input);

		memcpy(to + at, &word, size - at < 8 ? size - at : 8);
	}
	return size;
}

static size_t fill_payload(struct input *input, const struct read_spec *reads,
			   struct message *message)
{
	size_t size = 0;

	for (int i = 0; reads && reads[i].size; i++) {
		size_t end = reads[i].to;

		if (input__byte(input) > 240)
			message->record.code |= 1 << (i < LAST_CODE_BIT ? i : LAST_CODE_BIT);
		else
			end += fill_read(input, &reads[i], message->payload + end);
		size = end > size ? end : size;
	}
	return size;
}

static enum record_kind kind_of(const struct probe_row *row, uint8_t choice)
{
	enum success_test test = row->family->success;

	if (choice % 4 == 1 && probe_row__releases(row) && test != SUCCESS_AT_ENTRY)
		return RECORD_RELEASING;
	if (choice % 8 == 2 && (test == SUCCESS_IF_ZERO || test == SUCCESS_IF_NONNULL))
		return RECORD_FAILED;
	return RECORD_SUCCEEDED;
}

/* Mostly one near @focus, since only calls about the same blocks can confuse each other. */
static uint16_t take_row(struct input *input, size_t focus)
{
	uint8_t choice = input__byte(input);

	return (choice < 224 ? focus + choice % NEARBY_ROWS : input__byte(input)) %
	       registry__row_count();
}

static void take_one(struct input *input, struct call_reader *reader, struct model *model,
		     size_t focus)
{
	struct message message = { .record.row = take_row(input, focus) };
	struct call_record *record = &message.record;
	const struct probe_row *row = registry__row(record->row), *outer;
	uint8_t choice = input__byte(input), above = input__byte(input);
	size_t size = sizeof(*record);
	struct operation op;

	record->kind = kind_of(row, choice);
	record->tid = 1 + (choice >> 3 & 1);
	record->chain = choice >> 4 & 1;
	record->unsampled = model->sample_bytes && choice >> 5 & 1;
	record->outer_row = record->row + above % 16 - 8;
	outer = registry__row(record->outer_row);
	if (!outer || outer->family != row->family)
		record->outer_row = record->row;
	record->time_ns = model->stream.now_ns + above;
	stream__advance(&model->stream, record->time_ns);
	record->outer_size = input__word(input);
	for (int i = 0; i < OPERAND_COUNT; i++)
		if (row->operands[i].source != SOURCE_NONE)
			record->operands[i] = input__word(input);
	if (record->kind == RECORD_FAILED)
		record->code = (int32_t)input__word(input);
	if (record->kind == RECORD_SUCCEEDED)
		size += fill_payload(input, row->reads, &message);

	if (choice >= 248)
		matcher__lose(reader->matcher,
			      (struct loss){ "ring_full", 1, .casts_doubt = true });
	if (registry__decode(record, &op)) {
		op.in_doubt = choice >= 252;
		registry__take(reader, record, size, &op);
	}
}

/* A snapshot reads a live process, and there is none. */
static void skip_snapshot(struct call_reader *reader, const struct oom *oom)
{
	(void)reader;
	(void)oom;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	struct model *model = trace__begin();
	struct call_reader reader = { .matcher = matcher__new(model, 1),
				      .write_oom_snapshot = skip_snapshot };
	size_t focus = input__byte(&input);

	model->sample_bytes = input__byte(&input) % 4 ? 0 : 8192;
	for (int i = 0; i < MAX_RECORDS && input.size; i++)
		take_one(&input, &reader, model, focus);
	ooms__finish(&reader, true);
	matcher__close(reader.matcher, BLOCK_LEFT);
	call_reader__clear(&reader);
	trace__end(model);
	return 0;
}
