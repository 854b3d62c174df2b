#include "target/debug_file.h"

#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "target/module_internal.h"
#include "target/root_file.h"
#include "util/mem.h"

#define SYSTEM_DEBUG_DIR "/usr/lib/debug"
#define MAX_BUILD_ID_BYTES 64
#define MAX_CHECKSUM_BYTES (4096 * MIB)
#define CHECKSUM_CHUNK_BYTES MIB

struct search {
	const struct module *module;
	const uint8_t *build_id; /* NULL if there is none */
	size_t build_id_size;
	const char *link; /* NULL while searching by build ID */
	uint32_t link_crc;
	struct elf_file *found;
};

static bool has_checksum(const struct elf_file *file, uint32_t expected)
{
	uint64_t done = 0;
	uint8_t *chunk;
	uLong crc = 0;

	if (file->size > MAX_CHECKSUM_BYTES)
		return false;
	chunk = xcalloc(CHECKSUM_CHUNK_BYTES, 1);
	while (done < file->size) {
		uint64_t size = file->size - done;

		if (size > CHECKSUM_CHUNK_BYTES)
			size = CHECKSUM_CHUNK_BYTES;
		if (elf_file__read(file, done, chunk, size))
			break;
		crc = crc32(crc, chunk, size);
		done += size;
	}
	free(chunk);
	return done == file->size && crc == expected;
}

static bool matches(const struct search *search, const struct elf_file *file)
{
	size_t size;
	const void *id = elf_file__note(file, ELF_NOTE_GNU, NT_GNU_BUILD_ID, &size);

	if (id && search->build_id &&
	    (size != search->build_id_size || memcmp(id, search->build_id, size) != 0))
		return false;
	return search->link ? has_checksum(file, search->link_crc) : id != NULL;
}

static void try_in_root(struct search *search, int root_fd, const char *path)
{
	struct elf_file *file;
	int fd;

	if (search->found)
		return;
	fd = root_file__open(root_fd, path);
	if (fd < 0 || elf_file__open(fd, &file))
		return;
	if (matches(search, file))
		search->found = file;
	else
		elf_file__close(file);
}

static __attribute__((format(printf, 2, 3))) void try_path(struct search *search,
							   const char *format, ...)
{
	int length, root_fd = module__root_fd(search->module);
	char path[PATH_MAX];
	va_list args;

	va_start(args, format);
	length = vsnprintf(path, sizeof(path), format, args);
	va_end(args);
	if (length < 0 || length >= PATH_MAX)
		return;
	if (root_fd >= 0)
		try_in_root(search, root_fd, path);
	try_in_root(search, -1, path);
}

static void search_by_build_id(struct search *search)
{
	char hex[2 * MAX_BUILD_ID_BYTES + 1];

	if (!search->build_id || search->build_id_size < 2 ||
	    search->build_id_size > MAX_BUILD_ID_BYTES)
		return;
	for (size_t i = 0; i < search->build_id_size; i++)
		snprintf(hex + 2 * i, 3, "%02x", search->build_id[i]);
	for (const char *const *dir = module__debug_dirs(search->module); *dir; dir++)
		try_path(search, "%s/.build-id/%.2s/%s.debug", *dir, hex, hex + 2);
	try_path(search, SYSTEM_DEBUG_DIR "/.build-id/%.2s/%s.debug", hex, hex + 2);
}

static void search_by_link(struct search *search)
{
	const struct elf_file *file = module__file(search->module);
	const char *path = module__path(search->module), *slash = strrchr(path, '/');
	int length = slash ? slash + 1 - path : 0;
	GElf_Shdr header;

	if (!elf_file__section(file, ".gnu_debuglink", &header) ||
	    !elf_file__sections_fit(file, ".gnu_debuglink", PATH_MAX))
		return;
	search->link = dwelf_elf_gnu_debuglink(file->elf, &search->link_crc);
	if (!search->link || strchr(search->link, '/'))
		return;

	for (const char *const *dir = module__debug_dirs(search->module); *dir; dir++) {
		try_path(search, "%s/%s", *dir, search->link);
		try_path(search, "%s/%.*s%s", *dir, length, path, search->link);
	}
	try_path(search, "%.*s%s", length, path, search->link);
	try_path(search, "%.*s.debug/%s", length, path, search->link);
	try_path(search, SYSTEM_DEBUG_DIR "/%.*s%s", length, path, search->link);
}

struct elf_file *debug_file__find(const struct module *module)
{
	struct search search = { .module = module };

	search.build_id = elf_file__note(module__file(module), ELF_NOTE_GNU, NT_GNU_BUILD_ID,
					 &search.build_id_size);
	search_by_build_id(&search);
	if (!search.found)
		search_by_link(&search);
	return search.found;
}

struct elf_file *debug_file__find_shared(const struct module *module, const char *path,
					 const void *build_id, size_t build_id_size)
{
	struct search search = { .module = module,
				 .build_id = build_id,
				 .build_id_size = build_id_size };
	const char *tail = strstr(path, "/.dwz/");

	search_by_build_id(&search);
	if (!tail || strstr(tail, "/../"))
		return search.found;
	for (const char *const *dir = module__debug_dirs(module); *dir; dir++)
		try_path(&search, "%s%s", *dir, tail);
	try_path(&search, SYSTEM_DEBUG_DIR "%s", tail);
	return search.found;
}
