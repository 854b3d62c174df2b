#include "python/code.h"

#include <iconv.h>
#include <stdlib.h>
#include <string.h>

#include "python/line_table.h"
#include "util/mem.h"

#define MAX_TEXT_LENGTH 4096
#define MAX_UTF8_WIDTH 4
#define REPLACEMENT_CHARACTER 0xfffd

struct python_code {
	uint64_t id;
	const struct python_version *version;
	char *name, *file;
	struct line_table lines; /* without bytes if unknown */
	size_t *line_room;
	int32_t first_traceable;
	struct table frames; /* by position and flags */
};

/* 0 if it cannot be read. */
static uint64_t read_number(const struct target_memory *memory, uint64_t address, size_t size)
{
	uint64_t value = 0;

	return memory->read(memory->context, address, &value, size) ? value : 0;
}

static char *to_utf8(const uint8_t *units, size_t length, size_t width)
{
	size_t in_left = length * sizeof(uint32_t), out_left = length * MAX_UTF8_WIDTH;
	uint32_t *wide = xcalloc(length + 1, sizeof(*wide));
	char *text = xcalloc(out_left + 1, 1), *in = (char *)wide, *out = text;
	iconv_t converter = iconv_open("UTF-8", "WCHAR_T");

	for (size_t i = 0; i < length; i++) {
		memcpy(&wide[i], units + i * width, width);
		/* Python keeps the undecodable bytes of a file's name as lone surrogates. */
		if (!wide[i] || (wide[i] >= 0xd800 && wide[i] < 0xe000) || wide[i] > 0x10ffff)
			wide[i] = REPLACEMENT_CHARACTER;
	}
	iconv(converter, &in, &in_left, &out, &out_left);
	iconv_close(converter);
	free(wide);
	return text;
}

static char *read_text(const struct python_layout *layout, const struct target_memory *memory,
		       uint64_t field)
{
	uint64_t object = read_number(memory, field, 8);
	uint64_t state = read_number(memory, object + PY_STR_STATE, 1);
	uint64_t width = PY_STR_WIDTH(state), data = object + layout->compact_data;
	uint8_t units[MAX_TEXT_LENGTH * sizeof(uint32_t)];
	uint64_t length;

	if (!memory->read(memory->context, object + PY_OBJECT_LENGTH, &length, sizeof(length)) ||
	    length > MAX_TEXT_LENGTH || !width || width > sizeof(uint32_t))
		return NULL;
	/* An instance of a subclass keeps its characters apart. */
	if (!(state & PY_STR_COMPACT))
		data = read_number(memory, data, 8);
	else if (state & PY_STR_ASCII)
		data = object + layout->ascii_data;
	if (!memory->read(memory->context, data, units, length * width))
		return NULL;
	return to_utf8(units, length, width);
}

static void read_lines(struct python_code *code, const struct target_memory *memory, uint64_t field)
{
	uint64_t object = read_number(memory, field, 8), size;
	uint8_t *bytes;

	if (!memory->read(memory->context, object + PY_OBJECT_LENGTH, &size, sizeof(size)) ||
	    size > *code->line_room)
		return;
	bytes = xcalloc(size + 1, 1);
	if (!memory->read(memory->context, object + PY_BYTES_DATA, bytes, size)) {
		free(bytes);
		return;
	}
	code->lines.bytes = bytes;
	code->lines.size = size;
	*code->line_room -= size;
}

struct python_code *python_code__read(const struct python_version *version,
				      const struct target_memory *memory,
				      const struct python_code_record *record, size_t *line_room)
{
	const struct python_layout *layout = &version->layout;
	struct python_code *code = xcalloc(1, sizeof(*code));
	uint64_t address = record->address;

	code->id = record->id;
	code->version = version;
	code->line_room = line_room;
	code->name = read_text(layout, memory, address + layout->code_name);
	code->file = read_text(layout, memory, address + layout->code_file);
	code->lines.format = version->lines;
	if (memory->read(memory->context, address + layout->code_first_line,
			 &code->lines.first_line, sizeof(code->lines.first_line)))
		read_lines(code, memory, address + layout->code_lines);
	if (layout->code_first_traceable)
		code->first_traceable =
			(int32_t)read_number(memory, address + layout->code_first_traceable, 4);
	return code;
}

uint64_t python_code__id(const struct python_code *code)
{
	return code->id;
}

void python_code__free(void *value)
{
	struct python_code *code = value;

	if (!code)
		return;
	free(code->name);
	free(code->file);
	free(code->lines.bytes);
	*code->line_room += code->lines.size;
	table__clear(&code->frames, NULL);
	free(code);
}

/* In bytes from the first instruction. */
static int64_t offset_of(const struct python_version *version, const struct python_frame *frame)
{
	if (version->lines == LINES_LNOTAB)
		return (int32_t)frame->position;
	if (version->lines == LINES_RANGES)
		return (int64_t)(int32_t)frame->position * 2;
	return (int32_t)(frame->position - (uint32_t)(frame->code + version->layout.code_size));
}

const struct frame *python_code__frame(struct python_code *code, const struct python_frame *frame,
				       struct catalog *catalog)
{
	bool runs_inline = code->version->layout.frame_owner;
	uint64_t key = (uint64_t)frame->position << 1 | !!frame->is_entry;
	const struct frame *named = table__get(&code->frames, key);
	int64_t offset = offset_of(code->version, frame);

	if (runs_inline && frame->owner != PY_OWNED_BY_GENERATOR &&
	    offset < (int64_t)code->first_traceable * 2)
		return NULL;
	if (!named) {
		const struct frame fresh = {
			.function = code->name,
			.file = code->file,
			.line = code->lines.bytes ? line_table__find(&code->lines, offset) : 0,
			.first_line = code->lines.first_line,
			.is_python = true,
			.is_entry = frame->is_entry || !runs_inline,
		};

		named = catalog__frame(catalog, &fresh);
		table__put(&code->frames, key, (void *)named);
	}
	return named;
}
