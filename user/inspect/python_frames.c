/* Code, closures, and the variables of running and suspended frames. */
#include "inspect/python_glance.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

#define MAX_DEPTH 65536
#define MAX_STACK 65536
#define STACK_INDEX UINT16_MAX		 /* stands for the values that have no name */
#define NAMESPACE_INDEX (UINT16_MAX - 1) /* and for the locals of a class body or of exec() */
#define REFERENCE_TAGS UINT64_C(3)

enum origin python_heap__origin(struct python_heap *heap, uint64_t name, const char *standard)
{
	char file[PATH_MAX];

	if (!python_heap__text(heap, name, file, sizeof(file)))
		return ORIGIN_STANDARD;
	if (strstr(file, "/site-packages/") || strstr(file, "/dist-packages/"))
		return ORIGIN_PACKAGE;
	if (!strncmp(file, "<frozen ", strlen("<frozen ")) ||
	    (standard[0] && !strncmp(file, standard, strlen(standard))))
		return ORIGIN_STANDARD;
	return ORIGIN_USER;
}

void glance__code(struct glance *glance, uint64_t code)
{
	struct python_heap *heap = glance->heap;
	const struct python_layout *common = &heap->version.layout;
	const uint16_t fields[] = { heap->layout->code_constants,
				    heap->layout->code_names,
				    heap->layout->code_variables,
				    common->code_name,
				    common->code_file,
				    common->code_lines };
	const uint64_t names = glance__word(glance, code + heap->layout->code_names);
	const uint64_t count = python_heap__tuple_length(heap, names);

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		glance__field(glance, code + fields[i], NO_STEP, TAKE_NOW);
	if (!python_heap__spend(heap, count))
		return;
	for (uint64_t i = 0; i < count; i++) {
		const uint64_t name =
			glance__word(glance, names + heap->layout->tuple_items + 8 * i);
		bool is_interned;

		if (address_set__add(&heap->spelled, name))
			python_heap__attribute(heap, name, &is_interned)->is_spelled = true;
	}
}

/* A frame has its code's plain variables, then its cells, then those of its closure. */
static uint64_t variable_name(struct glance *glance, uint64_t code, uint64_t index, uint64_t *count)
{
	const struct object_layout *layout = glance->heap->layout;
	const uint16_t lists[] = { layout->code_variables, layout->code_cells, layout->code_free };
	uint64_t name = 0;

	*count = 0;
	for (size_t i = 0; i < ARRAY_SIZE(lists) && lists[i]; i++) {
		const uint64_t names = glance__word(glance, code + lists[i]);

		name = name ?: python_heap__tuple_item(glance->heap, names, index - *count);
		*count += python_heap__tuple_length(glance->heap, names);
	}
	return name;
}

static uint64_t variable_count(struct glance *glance, uint64_t code)
{
	uint64_t count;

	variable_name(glance, code, 0, &count);
	return count < NAMESPACE_INDEX ? count : 0;
}

static uint32_t closure_step(struct glance *glance, uint64_t code, uint64_t index)
{
	struct python_heap *heap = glance->heap;
	uint64_t count;
	const uint64_t variable = variable_name(glance, code, index, &count);
	struct step *step = table__get(&heap->closure_at, variable);
	char name[MAX_NAME];

	if (!step) {
		step = paths__step(heap->paths, STEP_PLAIN, ".<closure>.%s",
				   python_heap__name(heap, variable, name));
		table__put(&heap->closure_at, variable, step);
	}
	return step->id;
}

void glance__closure(struct glance *glance, uint64_t function)
{
	struct python_heap *heap = glance->heap;
	const uint64_t cells = glance__word(glance, function + heap->layout->function_closure);
	const uint64_t code = glance__word(glance, function + heap->layout->function_code);
	const uint64_t count = python_heap__tuple_length(heap, cells);
	uint64_t total;

	glance__edge(glance, cells, NO_STEP, TAKE_NOW, ROLE_PART);
	if (!count || glance->is_counting || !python_heap__spend(heap, count))
		return;
	total = variable_count(glance, code);
	for (uint64_t i = 0; i < count; i++)
		glance__edge(glance, python_heap__tuple_item(heap, cells, i),
			     closure_step(glance, code, total - count + i), TAKE_LATE, ROLE_PLAIN);
}

static uint32_t variable_step(struct glance *glance, uint64_t code, uint64_t index)
{
	struct python_heap *heap = glance->heap;
	struct step *step = table__get(&heap->variable_at, code << 16 | index);
	char function[MAX_NAME], buffer[MAX_NAME];
	const char *name = index == STACK_INDEX ? "<stack>" : "<locals>";
	enum step_kind kind = index == STACK_INDEX ? STEP_INSIDE : STEP_PLAIN;
	uint64_t count;

	if (step)
		return step->id;
	if (index < NAMESPACE_INDEX) {
		name = python_heap__name(heap, variable_name(glance, code, index, &count), buffer);
		if (memory__u32(heap->memory, code + heap->layout->code_flags) &
		    (CODE_COROUTINE | CODE_ASYNC_GENERATOR))
			kind = STEP_TASK_LOCAL;
	}
	/* The compiler calls a comprehension's iterator ".0". */
	step = paths__step(
		heap->paths, kind, ".%s().%s",
		python_heap__name(heap, glance__word(glance, code + heap->version.layout.code_name),
				  function),
		name[0] == '.' ? "<iterator>" : name);
	table__put(&heap->variable_at, code << 16 | index, step);
	return step->id;
}

/* From 3.14 a frame's references are tagged: 1 if one is not counted, and 3 if it is a number. */
static uint64_t reference_at(const struct glance *glance, uint64_t address)
{
	const uint64_t word = glance__word(glance, address), tag = word & REFERENCE_TAGS;

	if (!glance->heap->layout->has_tagged_references)
		return word;
	return tag == REFERENCE_TAGS || (tag && glance->is_counting) ? 0 : word - tag;
}

static uint64_t code_of(struct glance *glance, uint64_t frame)
{
	const uint64_t code =
		glance__word(glance, frame + glance->heap->version.layout.frame_code) &
		~REFERENCE_TAGS;

	return python_heap__is(glance->heap, code, FORM_CODE) ? code : 0;
}

/* The variables, and the stack if its top is known. A running frame keeps that in a register. */
static uint64_t used_slots(struct glance *glance, uint64_t frame, uint64_t code, uint64_t variables)
{
	const struct object_layout *layout = glance->heap->layout;
	const uint64_t top = glance__word(glance, frame + layout->frame_top);
	const uint64_t room = memory__u32(glance->heap->memory, code + layout->code_stack_size);
	uint64_t used = (uint32_t)top;

	if (layout->stack_top == STACK_TOP_POINTER)
		used = (top - frame - layout->frame_variables) / 8;
	else if (layout->stack_top == STACK_TOP_DEPTH)
		used += variables;
	return room < MAX_STACK && used <= variables + room ? used : variables;
}

/* Returns the size of its variables and its stack. */
static uint64_t glance_at_frame(struct glance *glance, uint64_t frame, enum urgency urgency)
{
	struct python_heap *heap = glance->heap;
	const struct object_layout *layout = heap->layout;
	const uint64_t code = code_of(glance, frame);
	const uint64_t variables = code ? variable_count(glance, code) : 0;
	const uint64_t used = used_slots(glance, frame, code, variables);
	const uint64_t globals = glance__word(glance, frame + layout->frame_globals);
	const uint64_t names = glance__word(glance, frame + layout->frame_namespace);

	if (!code || !python_heap__spend(heap, used + 8))
		return 0;
	for (uint64_t i = 0; i < used; i++) {
		const uint64_t value =
			reference_at(glance, frame + layout->frame_variables + 8 * i);

		if (value && i < variables)
			glance__edge(glance, value, variable_step(glance, code, i), urgency,
				     ROLE_PLAIN);
		else if (value)
			glance__edge(glance, value, variable_step(glance, code, STACK_INDEX),
				     TAKE_LATE, ROLE_PLAIN);
	}
	if (names && names != globals)
		glance__edge(glance, names, variable_step(glance, code, NAMESPACE_INDEX), TAKE_LATE,
			     ROLE_NAMESPACE);
	glance__edge(glance, code, NO_STEP, TAKE_LAST, ROLE_PLAIN);
	if (!glance->is_counting || !layout->frame_object)
		glance__edge(glance, globals, heap->steps.globals, TAKE_LAST, ROLE_NAMESPACE);
	if (layout->frame_object) {
		glance__edge(glance, reference_at(glance, frame + layout->frame_function), NO_STEP,
			     TAKE_LAST, ROLE_PLAIN);
		glance__field(glance, frame + layout->frame_object, NO_STEP, TAKE_LAST);
	}
	return 8 *
	       (variables + memory__u32(heap->memory, code + layout->code_stack_size) % MAX_STACK);
}

/* A running frame's variables belong to its thread, even if a traceback leads to it too. */
void glance__frame_object(struct glance *glance, uint64_t frame)
{
	struct python_heap *heap = glance->heap;
	const struct object_layout *layout = heap->layout;

	if (layout->frame_object) {
		const uint64_t data = glance__word(glance, frame + layout->frame_object_frame);

		if (memory__u8(heap->memory, data + heap->version.layout.frame_owner) !=
		    FRAME_OWNED_BY_OBJECT)
			return;
		glance->bytes += glance_at_frame(glance, data, TAKE_NOW);
	} else {
		/* 3.9 has a flag, and 3.10 a state that is 0 while it runs. */
		if (!memory__u8(heap->memory, frame + layout->frame_state) == (layout->minor == 10))
			return;
		glance_at_frame(glance, frame, TAKE_NOW);
	}
	glance__field(glance, frame + layout->frame_object_back, NO_STEP, TAKE_LATE);
}

void glance__generator(struct glance *glance, uint64_t generator)
{
	struct python_heap *heap = glance->heap;
	const struct object_layout *layout = heap->layout;
	uint64_t frame = generator + layout->generator_frame;

	glance__field(glance, generator + layout->generator_exception + layout->handled_value,
		      heap->steps.handled, TAKE_LATE);
	if (layout->generator_state) {
		/* A state above 0 means that it has ended. */
		if ((int8_t)memory__u8(heap->memory, generator + layout->generator_state) <= 0)
			glance->bytes += glance_at_frame(glance, frame, TAKE_NOW);
		return;
	}
	frame = glance__word(glance, frame);
	glance__edge(glance, frame, NO_STEP, TAKE_NOW, ROLE_PART);
	if (frame && !glance->is_counting)
		glance_at_frame(glance, frame, TAKE_NOW);
}

static void glance_at_thread_state(struct glance *glance, uint64_t thread)
{
	const struct python_heap *heap = glance->heap;
	const struct object_layout *layout = heap->layout;

	glance__field(glance,
		      glance__word(glance, thread + layout->thread_exception) +
			      layout->handled_value,
		      heap->steps.handled, TAKE_LATE);
	glance__field(glance, thread + layout->thread_context, heap->steps.thread_context,
		      TAKE_LATE);
	glance__field(glance, thread + layout->thread_dict, heap->steps.thread_state, TAKE_LAST);
}

void glance__thread(struct glance *glance, uint64_t thread, enum origin origin,
		    const char *standard)
{
	struct python_heap *heap = glance->heap;
	const struct python_layout *layout = &heap->version.layout;
	uint64_t frame = glance__word(glance, thread + layout->thread_frame), *frames = NULL;
	struct address_set passed = { 0 };
	size_t count = 0;

	if (layout->has_cframe)
		frame = glance__word(glance, frame + layout->cframe_frame);
	for (; frame && count < MAX_DEPTH && address_set__add(&passed, frame) &&
	       python_heap__spend(heap, 64);
	     frame = glance__word(glance, frame + layout->frame_back)) {
		if (layout->frame_owner &&
		    memory__u8(heap->memory, frame + layout->frame_owner) >= PY_OWNED_BY_C)
			continue;
		frames = array_grow(frames, count, sizeof(*frames));
		frames[count++] = frame;
	}
	while (count--) {
		const uint64_t code = code_of(glance, frames[count]);

		if (!code ||
		    python_heap__origin(heap, glance__word(glance, code + layout->code_file),
					standard) != origin)
			continue;
		glance_at_frame(glance, frames[count], TAKE_IN_TURN);
		if (!heap->layout->frame_object)
			glance__edge(glance, frames[count], NO_STEP, TAKE_NOW, ROLE_PART);
	}
	if (origin == ORIGIN_STANDARD)
		glance_at_thread_state(glance, thread);
	address_set__clear(&passed);
	free(frames);
}
