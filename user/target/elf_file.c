#include "target/elf_file.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/mem.h"

#define MAX_SEGMENTS 1024
#define MAX_SECTION_NAME_BYTES MIB
#define MAX_NOTE_BYTES MIB
#define MAX_NOTE_AREAS 32
#define MAX_DWARF_BYTES (2048 * MIB)
#define MAX_STRING_BYTES (2048 * MIB)
#define MAX_SYMBOLS (UINT64_C(8) << 20)
#define SYMBOLS_AT_ONCE (UINT64_C(1) << 18)
#define WINDOW_BYTES (MIB / 4)

int elf_file__read(const struct elf_file *file, uint64_t offset, void *buffer, size_t size)
{
	if (offset > file->size || size > file->size - offset)
		return -ERANGE;
	for (size_t done = 0; done < size;) {
		ssize_t got = pread(file->fd, (char *)buffer + done, size - done, offset + done);

		if (got > 0)
			done += got;
		else if (got == 0)
			return -ENODATA;
		else if (errno != EINTR)
			return -errno;
	}
	return 0;
}

static bool header_is_acceptable(const Elf64_Ehdr *header)
{
	/* Extended numbering would have libelf allocate for up to four billion entries. */
	if (header->e_phnum > MAX_SEGMENTS || (header->e_shoff && !header->e_shnum))
		return false;
	return memcmp(header->e_ident, ELFMAG, SELFMAG) == 0 &&
	       header->e_ident[EI_CLASS] == ELFCLASS64 && header->e_ident[EI_DATA] == ELFDATA2LSB;
}

static size_t find_section_names(Elf *elf)
{
	GElf_Shdr header;
	size_t index;

	if (elf_getshdrstrndx(elf, &index) || !gelf_getshdr(elf_getscn(elf, index), &header))
		return 0;
	if (header.sh_size > MAX_SECTION_NAME_BYTES || (header.sh_flags & SHF_COMPRESSED))
		return 0;
	/* Without a NUL at the end, libelf would search the table for one at every name. */
	return elf_strptr(elf, index, header.sh_size - 1) ? index : 0;
}

static int read_headers(struct elf_file *file, Elf_Cmd access)
{
	struct stat status;
	Elf64_Ehdr header;

	if (fstat(file->fd, &status))
		return -errno;
	if (!S_ISREG(status.st_mode))
		return -ENOEXEC;
	file->size = status.st_size;
	if (elf_file__read(file, 0, &header, sizeof(header)) || !header_is_acceptable(&header))
		return -ENOEXEC;
	file->machine = header.e_machine;
	file->type = header.e_type;

	elf_version(EV_CURRENT);
	file->elf = elf_begin(file->fd, access, NULL);
	if (elf_kind(file->elf) != ELF_K_ELF)
		return -ENOEXEC;
	file->section_names = find_section_names(file->elf);
	return 0;
}

static int open_file(int fd, Elf_Cmd access, struct elf_file **file)
{
	struct elf_file *opened = xcalloc(1, sizeof(*opened));
	int err;

	opened->fd = fd;
	err = read_headers(opened, access);
	if (err) {
		elf_file__close(opened);
		return err;
	}
	*file = opened;
	return 0;
}

int elf_file__open(int fd, struct elf_file **file)
{
	return open_file(fd, ELF_C_READ, file);
}

int elf_file__map(int fd, struct elf_file **file)
{
	return open_file(fd, ELF_C_READ_MMAP, file);
}

void elf_file__close(struct elf_file *file)
{
	if (!file)
		return;
	dwarf_end(file->dwarf);
	elf_end(file->elf);
	close(file->fd);
	free(file);
}

Elf_Scn *elf_file__next_section(const struct elf_file *file, Elf_Scn *section, GElf_Shdr *header,
				const char **name)
{
	while (file->section_names && (section = elf_nextscn(file->elf, section))) {
		if (!gelf_getshdr(section, header) || header->sh_type == SHT_NOBITS)
			continue;
		*name = elf_strptr(file->elf, file->section_names, header->sh_name);
		if (*name)
			return section;
	}
	return NULL;
}

Elf_Scn *elf_file__section(const struct elf_file *file, const char *name, GElf_Shdr *header)
{
	Elf_Scn *section = NULL;
	const char *found;

	while ((section = elf_file__next_section(file, section, header, &found)))
		if (strcmp(found, name) == 0)
			break;
	return section;
}

static uint64_t inflated_size(const struct elf_file *file, const GElf_Shdr *header,
			      const char *name)
{
	uint64_t size = 0;

	if (header->sh_flags & SHF_COMPRESSED) {
		elf_file__read(file, header->sh_offset + offsetof(Elf64_Chdr, ch_size), &size,
			       sizeof(size));
	} else if (strncmp(name, ".z", 2) == 0) {
		elf_file__read(file, header->sh_offset + strlen("ZLIB"), &size, sizeof(size));
		size = be64toh(size);
	}
	return size > header->sh_size ? size : header->sh_size;
}

static bool name_has(const char *name, const char *infix)
{
	/* No name that the libraries look for is longer than this. */
	return memmem(name, strnlen(name, 64), infix, strlen(infix)) != NULL;
}

bool elf_file__sections_fit(const struct elf_file *file, const char *infix, uint64_t limit)
{
	Elf_Scn *section = NULL;
	GElf_Shdr header;
	const char *name;

	while ((section = elf_file__next_section(file, section, &header, &name))) {
		uint64_t size;

		if (!name_has(name, infix))
			continue;
		size = inflated_size(file, &header, name);
		if (size > limit)
			return false;
		limit -= size;
	}
	return true;
}

static const void *find_note(Elf_Data *data, const char *owner, uint32_t type, size_t *size)
{
	size_t offset = 0, name, contents, owner_size = strlen(owner) + 1;
	GElf_Nhdr note;

	while (data && (offset = gelf_getnote(data, offset, &note, &name, &contents))) {
		/* Go counts its padding as part of the name. */
		if (note.n_type == type && note.n_namesz >= owner_size &&
		    memcmp((char *)data->d_buf + name, owner, owner_size) == 0) {
			*size = note.n_descsz;
			return (char *)data->d_buf + contents;
		}
	}
	return NULL;
}

const void *elf_file__note(const struct elf_file *file, const char *owner, uint32_t type,
			   size_t *size)
{
	const void *note = NULL;
	Elf_Scn *section = NULL;
	unsigned int areas = 0;
	GElf_Phdr segment;
	GElf_Shdr header;
	const char *name;

	while (!note && (section = elf_file__next_section(file, section, &header, &name)))
		if (header.sh_type == SHT_NOTE && header.sh_size <= MAX_NOTE_BYTES &&
		    areas++ < MAX_NOTE_AREAS)
			note = find_note(elf_getdata(section, NULL), owner, type, size);
	if (areas)
		return note;

	for (int i = 0; !note && gelf_getphdr(file->elf, i, &segment); i++)
		if (segment.p_type == PT_NOTE && segment.p_filesz <= MAX_NOTE_BYTES &&
		    areas++ < MAX_NOTE_AREAS)
			note = find_note(elf_getdata_rawchunk(file->elf, segment.p_offset,
							      segment.p_filesz, ELF_T_NHDR),
					 owner, type, size);
	return note;
}

/* libdw 0.188 reads past a string section that lacks its last NUL. */
static bool debug_strings_end(const struct elf_file *file)
{
	Elf_Scn *section = NULL;
	GElf_Shdr header;
	const char *name;

	while ((section = elf_file__next_section(file, section, &header, &name))) {
		Elf_Data *data;

		if ((!name_has(name, "debug_str") && !name_has(name, "debug_line_str")) ||
		    name_has(name, "debug_str_offsets"))
			continue;
		data = elf_getdata(section, NULL);
		if (data && data->d_buf && data->d_size &&
		    ((const char *)data->d_buf)[data->d_size - 1])
			return false;
	}
	return true;
}

Dwarf *elf_file__dwarf(struct elf_file *file)
{
	if (file->dwarf_tried)
		return file->dwarf;
	file->dwarf_tried = true;
	if (file->section_names && elf_file__sections_fit(file, "debug", MAX_DWARF_BYTES))
		file->dwarf = dwarf_begin_elf(file->elf, DWARF_C_READ, NULL);
	if (file->dwarf && !debug_strings_end(file)) {
		dwarf_end(file->dwarf);
		file->dwarf = NULL;
	}
	return file->dwarf;
}

/* A string table can take a hundred megabytes, and faulting in that much memory costs far more than
 * reading it. So symbols are chained by the window that their name starts in, and one buffer serves
 * every window. Links are indexes, and the null symbol ends a chain.
 */
static void visit_by_window(const struct elf_file *file, const GElf_Shdr *strings,
			    const Elf64_Sym *symbols, uint32_t count, symbol_visitor *visit,
			    void *context)
{
	uint32_t *first = xcalloc(strings->sh_size / WINDOW_BYTES + 1, sizeof(*first));
	uint32_t *next = xcalloc(count, sizeof(*next));
	char *window = xcalloc(WINDOW_BYTES + MAX_SYMBOL_NAME_BYTES + 1, 1);

	for (uint32_t i = count - 1; i > 0; i--) {
		if (symbols[i].st_name >= strings->sh_size)
			continue;
		next[i] = first[symbols[i].st_name / WINDOW_BYTES];
		first[symbols[i].st_name / WINDOW_BYTES] = i;
	}
	for (uint64_t start = 0; start < strings->sh_size; start += WINDOW_BYTES) {
		uint64_t size = MIN(strings->sh_size - start, WINDOW_BYTES + MAX_SYMBOL_NAME_BYTES);
		uint32_t i = first[start / WINDOW_BYTES];

		if (!i || elf_file__read(file, strings->sh_offset + start, window, size))
			continue;
		window[size] = '\0';
		for (; i; i = next[i]) {
			const char *name = window + (symbols[i].st_name - start);

			if (name[0])
				visit(context, &symbols[i], name,
				      strings->sh_offset + symbols[i].st_name);
		}
	}
	free(window);
	free(next);
	free(first);
}

/* Uses plain reads, because libelf keeps whatever it has read until the file is closed. */
static void visit_table(const struct elf_file *file, const GElf_Shdr *table, symbol_visitor *visit,
			void *context)
{
	uint64_t count = table->sh_size / sizeof(Elf64_Sym);
	Elf64_Sym *symbols;
	GElf_Shdr strings;

	if (!count || count > MAX_SYMBOLS ||
	    !gelf_getshdr(elf_getscn(file->elf, table->sh_link), &strings) ||
	    strings.sh_type != SHT_STRTAB || strings.sh_size > MAX_STRING_BYTES)
		return;
	symbols = xcalloc(MIN(count, SYMBOLS_AT_ONCE + 1), sizeof(*symbols));
	/* The first of each batch stands for the null symbol, so batches overlap by one. */
	for (uint64_t first = 0; first + 1 < count; first += SYMBOLS_AT_ONCE) {
		uint64_t batch = MIN(count - first, SYMBOLS_AT_ONCE + 1);

		if (elf_file__read(file, table->sh_offset + first * sizeof(*symbols), symbols,
				   batch * sizeof(*symbols)))
			break;
		visit_by_window(file, &strings, symbols, batch, visit, context);
	}
	free(symbols);
}

void elf_file__for_each_symbol(const struct elf_file *file, symbol_visitor *visit, void *context)
{
	static const uint32_t types[] = { SHT_DYNSYM, SHT_SYMTAB };

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		Elf_Scn *section = NULL;
		GElf_Shdr header;
		const char *name;

		while ((section = elf_file__next_section(file, section, &header, &name))) {
			if (header.sh_type == types[i]) {
				visit_table(file, &header, visit, context);
				break;
			}
		}
	}
}
