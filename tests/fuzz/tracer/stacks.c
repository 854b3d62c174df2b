/* Stack, page and library records through the unwinder, with the code fixture as the only root. */
#include <assert.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "input.h"
#include "stacks/unwinder.h"
#include "target/module_internal.h"
#include "trace.h"
#include "util/mem.h"

#define BIAS 0x10000
#define STACK 0x70000
#define MAX_RECORDS 32

struct target {
	struct input input;
	struct model *model;
	struct module_set *modules;
	struct layout layout;
	struct unwinder *unwinder;
	const char *path;
	uint64_t dynamic;
};

/* Mostly an address in the code or on the stack. */
static uint64_t take_address(struct target *process)
{
	const struct code_mapping *code = &process->layout.mappings->where;
	uint8_t choice = input__byte(&process->input);

	if (choice % 4 == 3)
		return input__word(&process->input);
	if (choice % 4 == 2)
		return STACK + choice / 4 * 8;
	return code->start +
	       (choice / 4 * 256 + input__byte(&process->input)) % (code->end - code->start + 1);
}

static void add_page(struct target *process, uint8_t choice)
{
	struct stack_page_record record = { .tid = choice & 1, .id = choice >> 1 & 3 };
	size_t count = input__byte(&process->input) % 64;

	record.address = take_address(process);
	for (size_t i = 0; i < count; i++)
		record.words[i] = take_address(process);
	unwinder__add_page(process->unwinder, &record,
			   offsetof(struct stack_page_record, words) + count * 8);
}

static void add_stack(struct target *process, uint8_t choice)
{
	struct stack_record record = { .tid = choice & 1,
				       .id = choice >> 1 & 3,
				       .epoch = choice >> 3 == 7 };
	uint8_t shape = input__byte(&process->input);

	record.status = shape & 4 ? WALK_NEEDS_RULE : shape % 4;
	record.depth = shape >= 240 ? MAX_FRAMES - shape % 3 : shape / 64;
	record.cursor.sp_is_bound = shape >> 3 & 1;
	record.cursor.pc = take_address(process);
	record.cursor.sp = take_address(process);
	record.cursor.fp = take_address(process);
	record.trampoline = take_address(process);
	record.hijack_count = shape & 16 ? input__byte(&process->input) % (MAX_HIJACKS + 1) : 0;
	for (uint32_t i = 0; i < record.hijack_count; i++) {
		record.hijacks[i].cfa = take_address(process);
		record.hijacks[i].return_address = take_address(process);
	}
	for (uint32_t i = 0; i < record.depth; i++)
		record.frames[i] = take_address(process);
	unwinder__add_stack(process->unwinder, &record,
			    offsetof(struct stack_record, frames) + record.depth * 8);
	trace__show(process->model, unwinder__take(process->unwinder, record.id));
}

static void add_library(struct target *process, uint8_t choice)
{
	struct library_record record = { .bias = input__word(&process->input) };

	record.dynamic = choice & 1 ? take_address(process) : record.bias + process->dynamic;
	memcpy(record.path, process->path, strlen(process->path));
	if (choice & 2)
		input__bytes(&process->input, record.path, input__byte(&process->input) % 32);
	if (!layout__has_library(&process->layout, record.bias, choice >> 2 & 1))
		layout__add_departed(&process->layout, process->modules, record.path, record.bias,
				     record.dynamic, choice >> 2 & 1);
}

static void map_fixture(struct target *process)
{
	int root = open(BUILD_DIR "/fixtures", O_PATH), err;
	struct mapping *mapping = array_grow(NULL, 0, sizeof(*mapping));
	const struct code_segment *code;
	struct module *module;
	GElf_Shdr header;
	size_t count;

	err = module_set__open(process->modules, openat(root, process->path + 1, O_RDONLY),
			       process->path, root, &module);
	assert(!err);
	close(root);
	elf_file__section(module__file(module), ".dynamic", &header);
	process->dynamic = header.sh_addr;
	code = module__code_segments(module, &count);
	*mapping = (struct mapping){ { BIAS + code->address, BIAS + code->address + code->size,
				       .path = xstrdup(process->path) },
				     module,
				     BIAS };
	process->layout = (struct layout){ mapping, 1 };
}

static void keep_layout(void *context)
{
	(void)context;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct target process = { { data, size }, trace__begin(), module_set__new(NULL) };
	struct rule_bucket *rules =
		mmap(NULL, RULE_BUCKETS * sizeof(*rules), PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	uint8_t setup = input__byte(&process.input);

	module_set__set_machine(process.modules, setup & 1 ? EM_AARCH64 : EM_X86_64);
	process.path = setup & 1 ? "/code-aarch64.so" : "/code-x86_64.so";
	map_fixture(&process);
	process.unwinder = unwinder__new(
		&(struct unwinder_options){ rules, &process.model->stream.catalog, &process.layout,
					    1, UINT64_MAX >> 16, keep_layout });
	if (setup & 2)
		unwinder__preload(process.unwinder);
	for (int i = 0; i < MAX_RECORDS && process.input.size; i++) {
		uint8_t choice = input__byte(&process.input);

		if (choice >= 240)
			add_library(&process, choice);
		else if (choice >= 128)
			add_page(&process, choice);
		else
			add_stack(&process, choice);
	}
	unwinder__free(process.unwinder);
	layout__clear(&process.layout);
	module_set__free(process.modules);
	munmap(rules, RULE_BUCKETS * sizeof(*rules));
	trace__end(process.model);
	return 0;
}
