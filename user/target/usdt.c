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

struct walk {
	const struct module *module;
	bool entries_only;
	usdt_visitor *visit;
	void *context;
	GElf_Shdr semaphores; /* of size 0 if the file has none */
};

static bool takes_call_arguments(const struct module *module, const char *arguments)
{
	const char *all = module__file(module)->machine == EM_X86_64 ?
				  "8@%rdi 8@%rsi 8@%rdx 8@%rcx 8@%r8 8@%r9" :
				  "8@x0 8@x1 8@x2 8@x3 8@x4 8@x5";

	return !strncmp(arguments, all, strlen(arguments));
}

/* The kernel will add to whatever word this names, so it has to be in the section made for that. */
static bool find_semaphore(const GElf_Shdr *section, uint64_t address, uint64_t *offset)
{
	*offset = 0;
	if (!address)
		return true;
	*offset = section->sh_offset + (address - section->sh_addr);
	return address - section->sh_addr < section->sh_size && *offset <= UINT32_MAX;
}

static void visit_note(const struct walk *walk, const char *note, size_t size)
{
	const char *texts[3];
	struct stapsdt head;
	uint64_t semaphore;
	char name[128];

	for (size_t i = 0, at = sizeof(head); i < 3; at += strlen(texts[i++]) + 1) {
		if (at >= size || !memchr(note + at, 0, size - at))
			return;
		texts[i] = note + at;
	}
	memcpy(&head, note, sizeof(head));
	snprintf(name, sizeof(name), "%s:%s", texts[0], texts[1]);
	if ((!walk->entries_only || takes_call_arguments(walk->module, texts[2])) &&
	    module__has_code(walk->module, head.address, 1) &&
	    find_semaphore(&walk->semaphores, head.semaphore, &semaphore))
		walk->visit(walk->context, name, head.address, semaphore);
}

static void visit_notes(struct walk *walk)
{
	const struct elf_file *file = module__file(walk->module);
	GElf_Shdr header;
	Elf_Scn *section = elf_file__section(file, ".note.stapsdt", &header);
	Elf_Data *data =
		section && header.sh_size <= MAX_NOTES_BYTES ? elf_getdata(section, NULL) : NULL;
	size_t next = 0, name_at, note_at;
	GElf_Nhdr note;

	if (!data)
		return;
	if (elf_file__section(file, ".probes", &header))
		walk->semaphores = header;
	while ((next = gelf_getnote(data, next, &note, &name_at, &note_at)))
		if (note.n_type == NOTE_STAPSDT)
			visit_note(walk, (const char *)data->d_buf + note_at, note.n_descsz);
}

void usdt__for_each_entry_probe(struct module *module, usdt_visitor *visit, void *context)
{
	visit_notes(&(struct walk){ module, true, visit, .context = context });
}

void usdt__for_each_probe(struct module *module, usdt_visitor *visit, void *context)
{
	visit_notes(&(struct walk){ module, false, visit, .context = context });
}
