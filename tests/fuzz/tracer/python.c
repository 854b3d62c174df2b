/* Code objects of every CPython version, with their strings and line tables, and stacks of them. */
#include <string.h>

#include "input.h"
#include "python/python_stacks.h"
#include "trace.h"

#define OBJECT_SIZE 512
#define MAX_RECORDS 32
#define NATIVE 2

/* The target's memory starts at 0, and holds these in a row. */
enum object {
	CODE,
	NAME,
	FILE_NAME,
	LINES,
	OBJECT_COUNT
};

static uint8_t memory[OBJECT_COUNT * OBJECT_SIZE];

static bool read_late(void *context, const struct python_code_record *code, uint64_t address,
		      void *buffer, size_t size)
{
	(void)context, (void)code;
	if (address > sizeof(memory) || size > sizeof(memory) - address)
		return false;
	memcpy(buffer, memory + address, size);
	return true;
}

static void put_word(size_t address, uint64_t word)
{
	memcpy(memory + address, &word, sizeof(word));
}

/* A string or bytes, which the code object's @field points at. */
static void put_object(struct input *input, enum object object, size_t field, size_t data)
{
	size_t address = object * OBJECT_SIZE, length = input__byte(input) % 64;

	put_word(field, address);
	put_word(address + PY_OBJECT_LENGTH, length);
	memory[address + PY_STR_STATE] = input__byte(input);
	input__bytes(input, memory + address + data, length);
}

static void add_code(struct input *input, struct python_stacks *python,
		     const struct python_layout *layout, uint8_t choice)
{
	const struct python_code_record code = { RECORD_PYTHON_CODE, .id = choice % 4 };

	put_word(layout->code_first_line, input__word(input));
	put_object(input, NAME, layout->code_name, layout->ascii_data);
	put_object(input, FILE_NAME, layout->code_file, layout->compact_data);
	put_object(input, LINES, layout->code_lines, PY_BYTES_DATA);
	for (int damage = choice >> 2 & 3; damage; damage--) {
		size_t address = input__byte(input) * 8 % sizeof(memory);

		put_word(address, input__word(input));
	}
	python_stacks__add(python, &code, sizeof(code));
}

static void add_piece(struct input *input, struct python_stacks *python, uint8_t choice)
{
	struct python_piece_record piece = { RECORD_PYTHON_PIECE, .id = choice % 4 };
	size_t size = input__byte(input);

	piece.address = choice & 4 ? input__word(input) : input__byte(input) * 8;
	input__bytes(input, piece.bytes, size);
	python_stacks__add(python, &piece, offsetof(struct python_piece_record, bytes) + size);
}

/* Its native stack is none, NATIVE, or one that was lost. */
static void add_stack(struct input *input, struct python_stacks *python, uint8_t choice)
{
	struct python_stack_record stack = { RECORD_PYTHON_STACK, choice & 1,
					     choice == 255 ? MAX_PYTHON_FRAMES : choice % 8,
					     .id = STACK_ID_ONCE,
					     .native = choice / 8 % 3 * NATIVE };

	for (struct python_frame *at = stack.frames; at < stack.frames + stack.depth; at++) {
		uint8_t flags = input__byte(input);

		*at = (struct python_frame){ flags == 255, .owner = flags % 4,
					     .is_entry = flags & 4 };
		at->position = flags & 8 ? input__word(input) : input__byte(input) * 2;
	}
	python_stacks__add(python, &stack,
			   offsetof(struct python_stack_record, frames) +
				   stack.depth * sizeof(*stack.frames));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	struct model *model = trace__begin();
	unsigned int age = input__byte(&input) % (NEWEST_PYTHON_MINOR - OLDEST_PYTHON_MINOR + 1);
	const struct python_stacks_options options = {
		*python_version__find(NEWEST_PYTHON_MINOR - age), &model->stream.catalog,
		&model->owners, unwinder__new(&(struct unwinder_options){ 0 }), read_late
	};
	struct python_stacks *python = python_stacks__new(&options);
	const struct frame *evaluator = catalog__frame(
		&model->stream.catalog, &(struct frame){ .function = "_PyEval_EvalFrameDefault" });

	unwinder__define(options.unwinder, NATIVE,
			 catalog__stack(&model->stream.catalog,
					&(struct stack){ &evaluator, .native_count = 1 }, NULL));
	memset(memory, 0, sizeof(memory));
	for (int i = 0; i < MAX_RECORDS && input.size; i++) {
		uint8_t choice = input__byte(&input);

		if (choice < 96) {
			add_code(&input, python, &options.version.layout, choice);
		} else if (choice < 128) {
			add_piece(&input, python, choice);
		} else {
			add_stack(&input, python, choice);
			trace__show(model, unwinder__take(options.unwinder, STACK_ID_ONCE));
		}
	}
	python_stacks__free(python);
	unwinder__free(options.unwinder);
	trace__end(model);
	return 0;
}
