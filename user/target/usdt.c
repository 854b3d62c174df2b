#include "target/usdt.h"

#include <stdio.h>
#include <string.h>

#include "target/module_internal.h"

#define NOTE_STAPSDT 3
#define MAX_NOTES_BYTES MIB

/* The note's fixed part; the provider, the name and the arguments follow as three strings. */
struct stapsdt {
	uint64_t address, base, semaphore;
};

static bool takes_call_arguments(const struct module *module, const char *arguments)
{
	const char *all = module__file(module)->machine == EM_X86_64 ?
				  "8@%rdi 8@%rsi 8@%rdx 8@%rcx 8@%r8 8@%r9" :
				  "8@x0 8@x1 8@x2 8@x3 8@x4 8@x5";

	return !strncmp(arguments, all, strlen(arguments));
}

/* The kernel will add to whatever word this names, so it has to be in the section made for that. */
static bool find_semaphore(const struct module *module, uint64_t address, uint64_t *offset)
{
	GElf_Shdr probes;

	*offset = 0;
	if (!address)
		return true;
	if (!elf_file__section(module__file(module), ".probes", &probes) ||
	    address - probes.sh_addr >= probes.sh_size)
		return false;
	*offset = probes.sh_offset + (address - probes.sh_addr);
	return *offset <= UINT32_MAX;
}

static void visit_note(struct module *module, const char *note, size_t size, bool entries_only,
		       usdt_visitor *visit, void *context)
{
	const char *texts[3], *at = note + sizeof(struct stapsdt), *end = note + size;
	struct stapsdt head;
	uint64_t semaphore;
	char name[128];

	if (size < sizeof(head))
		return;
	memcpy(&head, note, sizeof(head));
	for (int i = 0; i < 3; i++) {
		texts[i] = at;
		at = memchr(at, 0, (size_t)(end - at));
		if (!at++)
			return;
	}
	snprintf(name, sizeof(name), "%s:%s", texts[0], texts[1]);
	if ((!entries_only || takes_call_arguments(module, texts[2])) &&
	    module__has_code(module, head.address, 1) &&
	    find_semaphore(module, head.semaphore, &semaphore))
		visit(context, name, head.address, semaphore);
}

static void visit_notes(struct module *module, bool entries_only, usdt_visitor *visit,
			void *context)
{
	GElf_Shdr header;
	Elf_Scn *section = elf_file__section(module__file(module), ".note.stapsdt", &header);
	Elf_Data *data =
		section && header.sh_size <= MAX_NOTES_BYTES ? elf_getdata(section, NULL) : NULL;
	size_t next = 0, name_at, note_at;
	GElf_Nhdr note;

	while (data && (next = gelf_getnote(data, next, &note, &name_at, &note_at)))
		if (note.n_type == NOTE_STAPSDT)
			visit_note(module, (const char *)data->d_buf + note_at, note.n_descsz,
				   entries_only, visit, context);
}

void usdt__for_each_entry_probe(struct module *module, usdt_visitor *visit, void *context)
{
	visit_notes(module, true, visit, context);
}

void usdt__for_each_probe(struct module *module, usdt_visitor *visit, void *context)
{
	visit_notes(module, false, visit, context);
}
