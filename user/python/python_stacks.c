#include "python/python_stacks.h"

#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

/* For all code objects together, since any number of them can share one table in the target. */
#define MAX_LINE_TABLE_BYTES (64UL << 20)

struct piece {
	struct piece *next;
	uint64_t address;
	size_t size;
	uint8_t bytes[];
};

struct python_stacks {
	struct python_stacks_options options;
	struct table pieces; /* lists, by the id of the code object that they wait for */
	struct table codes;  /* by address */
	size_t line_room;
};

struct python_stacks *python_stacks__new(const struct python_stacks_options *options)
{
	struct python_stacks *python = xcalloc(1, sizeof(*python));

	python->options = *options;
	python->line_room = MAX_LINE_TABLE_BYTES;
	return python;
}

static void free_pieces(void *first)
{
	for (struct piece *piece = first, *next; piece; piece = next) {
		next = piece->next;
		free(piece);
	}
}

void python_stacks__free(struct python_stacks *python)
{
	if (!python)
		return;
	table__clear(&python->pieces, free_pieces);
	table__clear(&python->codes, python_code__free);
	free(python);
}

static void add_piece(struct python_stacks *python, const struct python_piece_record *record,
		      size_t record_size)
{
	size_t size = record_size - offsetof(struct python_piece_record, bytes);
	struct piece *piece = xcalloc(1, sizeof(*piece) + size);

	piece->address = record->address;
	piece->size = size;
	memcpy(piece->bytes, record->bytes, size);
	piece->next = table__put(&python->pieces, record->id, piece);
}

struct code_source {
	const struct python_stacks_options *options;
	const struct python_code_record *record;
	const struct piece *pieces;
};

static bool read_code_bytes(void *context, uint64_t address, void *buffer, size_t size)
{
	const struct code_source *source = context;

	while (size) {
		const struct piece *piece = source->pieces;
		size_t part;

		while (piece && address - piece->address >= piece->size)
			piece = piece->next;
		if (!piece)
			return source->options->read_late(source->options->context, source->record,
							  address, buffer, size);
		part = piece->address + piece->size - address;
		part = part < size ? part : size;
		buffer = mempcpy(buffer, piece->bytes + (address - piece->address), part);
		address += part;
		size -= part;
	}
	return true;
}

/* Two threads may send one object at once, and the first to finish then takes some of the other's
 * pieces. What has been read under an id therefore stands.
 */
static void add_code(struct python_stacks *python, const struct python_code_record *record)
{
	const struct python_code *old = table__get(&python->codes, record->address);
	struct piece *pieces = table__take(&python->pieces, record->id);
	struct code_source source = { &python->options, record, pieces };
	const struct target_memory memory = { read_code_bytes, &source };

	if (!old || python_code__id(old) != record->id) {
		python_code__free(table__take(&python->codes, record->address));
		table__put(&python->codes, record->address,
			   python_code__read(&python->options.version, &memory, record,
					     &python->line_room));
	}
	free_pieces(pieces);
}

/* @native may be NULL. */
static const struct stack *join(const struct python_stacks_options *options,
				const struct stack *native, const struct frame *const *frames,
				uint32_t count, bool truncated)
{
	struct stack whole = native ? *native : (struct stack){ 0 }, *known;
	bool is_new;

	whole.python = frames;
	whole.python_count = count;
	whole.truncated |= truncated;
	known = catalog__stack(options->catalog, &whole, &is_new);
	if (is_new) {
		char *labels = owner_rules__labels(options->owners, frames, count);

		known->labels = catalog__text(options->catalog, labels);
		free(labels);
	}
	return known;
}

static void add_stack(struct python_stacks *python, const struct python_stack_record *record)
{
	const struct python_stacks_options *options = &python->options;
	const struct stack *native = NULL;
	const struct frame *frames[MAX_PYTHON_FRAMES];
	uint32_t count = 0;

	if (record->native && !(native = unwinder__take(options->unwinder, record->native)))
		return;
	for (uint32_t i = 0; i < record->depth; i++) {
		struct python_code *code = table__get(&python->codes, record->frames[i].code);

		if (!code)
			return;
		frames[count] = python_code__frame(code, &record->frames[i], options->catalog);
		count += frames[count] != NULL;
	}
	unwinder__define(options->unwinder, record->id,
			 join(options, native, frames, count, record->truncated));
}

void python_stacks__add(struct python_stacks *python, const void *record, size_t size)
{
	switch (*(const uint8_t *)record) {
	case RECORD_PYTHON_PIECE:
		add_piece(python, record, size);
		break;
	case RECORD_PYTHON_CODE:
		add_code(python, record);
		break;
	default:
		add_stack(python, record);
	}
}
