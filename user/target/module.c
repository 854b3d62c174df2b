#include "target/module_internal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/mem.h"

#if defined(__x86_64__)
#define HOST_MACHINE EM_X86_64
#elif defined(__aarch64__)
#define HOST_MACHINE EM_AARCH64
#else
#error "only x86_64 and aarch64 are supported"
#endif

#define MAX_CODE_SEGMENTS 16
#define LARGEST_PAGE 65536

/* Shared by the modules found under it, so that each costs one descriptor and not two. */
struct root {
	int fd;
	uint64_t mount;
	uint64_t inode;
	size_t references;
};

struct module {
	struct module_set *set;
	struct module *next;
	size_t references;
	uint64_t id;
	struct stat status; /* as it was opened */
	bool is_void;
	char *path;
	struct root *root;
	struct elf_file *file;
	struct code_segment code[MAX_CODE_SEGMENTS];
	size_t code_count;
	struct module_cache caches[CACHE_SLOT_COUNT];
};

struct shared_bytes {
	struct shared_bytes *next;
	size_t references, size;
	void *bytes;
};

struct module_set {
	const char *const *debug_dirs;
	uint16_t machine;
	struct module *modules;
	struct shared_bytes *shared;
	uint64_t last_id;
};

struct module_set *module_set__new(const char *const *debug_dirs)
{
	static const char *const none[] = { NULL };
	struct module_set *set = xcalloc(1, sizeof(*set));

	set->debug_dirs = debug_dirs ? debug_dirs : none;
	set->machine = HOST_MACHINE;
	return set;
}

void module_set__free(struct module_set *set)
{
	free(set);
}

struct module *module_set__next(const struct module_set *set, const struct module *module)
{
	return module ? module->next : set->modules;
}

void module_set__set_machine(struct module_set *set, uint16_t machine)
{
	set->machine = machine;
}

static struct root *hold_root(const struct module_set *set, int fd)
{
	struct statx status;
	struct root *root;

	if (fd < 0)
		return NULL;
	if (statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_MNT_ID, &status) ||
	    !(status.stx_mask & STATX_MNT_ID))
		status = (struct statx){ 0 };

	for (const struct module *module = set->modules; module; module = module->next) {
		root = module->root;
		if (root && status.stx_ino && root->inode == status.stx_ino &&
		    root->mount == status.stx_mnt_id) {
			root->references++;
			return root;
		}
	}

	fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (fd < 0)
		return NULL;
	root = xcalloc(1, sizeof(*root));
	*root = (struct root){
		.fd = fd, .mount = status.stx_mnt_id, .inode = status.stx_ino, .references = 1
	};
	return root;
}

static void release_root(struct root *root)
{
	if (!root || --root->references)
		return;
	close(root->fd);
	free(root);
}

static void read_code_segments(struct module *module)
{
	const struct elf_file *file = module->file;
	GElf_Phdr header;

	for (int i = 0; gelf_getphdr(file->elf, i, &header); i++) {
		uint64_t size = header.p_filesz;

		if (header.p_type != PT_LOAD || !(header.p_flags & PF_X) ||
		    header.p_offset >= file->size)
			continue;
		if (size > file->size - header.p_offset)
			size = file->size - header.p_offset;
		if (header.p_vaddr + size <= header.p_vaddr)
			continue;
		module->code[module->code_count++] = (struct code_segment){
			.address = header.p_vaddr, .offset = header.p_offset, .size = size
		};
		if (module->code_count == MAX_CODE_SEGMENTS)
			break;
	}
}

static int add_module(struct module_set *set, int fd, const struct stat *status, const char *path,
		      struct module **added)
{
	struct elf_file *file;
	struct module *module;
	int err;

	err = elf_file__open(fd, &file);
	if (err)
		return err;
	if (file->machine != set->machine || (file->type != ET_EXEC && file->type != ET_DYN)) {
		elf_file__close(file);
		return -ENOEXEC;
	}

	module = xcalloc(1, sizeof(*module));
	module->set = set;
	module->id = ++set->last_id;
	module->status = *status;
	module->path = xstrdup(path);
	module->file = file;
	read_code_segments(module);
	module->next = set->modules;
	set->modules = module;
	*added = module;
	return 0;
}

/* cp onto a file keeps its inode. The change time would not do: deleting a file moves that too. */
static bool is_same_content(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
	       a->st_mtim.tv_sec == b->st_mtim.tv_sec && a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

bool module__is_rewritten(const struct module *module)
{
	struct stat status;

	return module->is_void ||
	       (!fstat(module->file->fd, &status) && !is_same_content(&module->status, &status));
}

void module__void(struct module *module)
{
	module->is_void = true;
}

bool module__is_void(const struct module *module)
{
	return module->is_void;
}

uint64_t module__id(const struct module *module)
{
	return module->id;
}

struct timespec module__change_time(const struct module *module)
{
	return module->status.st_ctim;
}

int module_set__open(struct module_set *set, int fd, const char *path, int root_fd,
		     struct module **module)
{
	struct module *found = set->modules;
	struct stat status;
	int err;

	if (fstat(fd, &status)) {
		err = -errno;
		close(fd);
		return err;
	}
	while (found && (found->is_void || !is_same_content(&found->status, &status)))
		found = found->next;
	if (found) {
		close(fd);
	} else {
		err = add_module(set, fd, &status, path, &found);
		if (err)
			return err;
	}
	if (!found->root)
		found->root = hold_root(set, root_fd);
	*module = module__hold(found);
	return 0;
}

struct module *module__hold(struct module *module)
{
	module->references++;
	return module;
}

void module__release(struct module *module)
{
	struct module **link;

	if (!module || --module->references)
		return;
	for (link = &module->set->modules; *link != module;)
		link = &(*link)->next;
	*link = module->next;

	for (size_t i = 0; i < CACHE_SLOT_COUNT; i++)
		if (module->caches[i].data)
			module->caches[i].destroy(module->caches[i].data);
	elf_file__close(module->file);
	release_root(module->root);
	free(module->path);
	free(module);
}

int module__fd(const struct module *module)
{
	return module->file->fd;
}

const char *module__path(const struct module *module)
{
	return module->path;
}

struct elf_file *module__file(const struct module *module)
{
	return module->file;
}

int module__root_fd(const struct module *module)
{
	return module->root ? module->root->fd : -1;
}

const char *const *module__debug_dirs(const struct module *module)
{
	return module->set->debug_dirs;
}

struct module_cache *module__cache(struct module *module, enum module_cache_slot slot)
{
	return &module->caches[slot];
}

const void *module__share(struct module *module, void *bytes, size_t size)
{
	struct shared_bytes *shared = module->set->shared;

	if (!size) {
		free(bytes);
		return NULL;
	}
	while (shared && (shared->size != size || memcmp(shared->bytes, bytes, size) != 0))
		shared = shared->next;
	if (shared) {
		free(bytes);
	} else {
		shared = xcalloc(1, sizeof(*shared));
		*shared = (struct shared_bytes){ module->set->shared, 0, size,
						 xreallocarray(bytes, size, 1) };
		module->set->shared = shared;
	}
	shared->references++;
	return shared->bytes;
}

void module__unshare(struct module *module, const void *bytes)
{
	struct shared_bytes **link, *shared;

	if (!bytes)
		return;
	for (link = &module->set->shared; (*link)->bytes != bytes;)
		link = &(*link)->next;
	shared = *link;
	if (--shared->references)
		return;
	*link = shared->next;
	free(shared->bytes);
	free(shared);
}

const struct code_segment *module__code_segments(const struct module *module, size_t *count)
{
	*count = module->code_count;
	return module->code;
}

uint64_t module__code_size(const struct module *module)
{
	uint64_t size = 0;

	for (size_t i = 0; i < module->code_count; i++)
		size += module->code[i].size;
	return size;
}

/* A mapping starts at a page boundary, which can lie before its segment and inside another one; or,
 * once mprotect has split it, anywhere within. The first reading wins where both are possible.
 */
int module__load_bias(const struct module *module, uint64_t map_start, uint64_t map_offset,
		      uint64_t *bias)
{
	const struct code_segment *best = NULL;
	uint64_t page_mask = ~((uint64_t)getpagesize() - 1);

	for (size_t i = 0; i < module->code_count; i++) {
		const struct code_segment *segment = &module->code[i];

		if ((segment->offset & page_mask) == map_offset) {
			best = segment;
			break;
		}
		if (!best && map_offset >= (segment->offset & ~(uint64_t)(LARGEST_PAGE - 1)) &&
		    map_offset < segment->offset + segment->size)
			best = segment;
	}
	if (!best)
		return -ENOENT;
	*bias = map_start - map_offset - (best->address - best->offset);
	return 0;
}

static bool spans(uint64_t start, uint64_t length, uint64_t address, uint64_t size)
{
	return address >= start && address - start < length && size <= length - (address - start);
}

static int code_range_offset(const struct module *module, uint64_t address, uint64_t size,
			     uint64_t *file_offset)
{
	for (size_t i = 0; i < module->code_count; i++) {
		const struct code_segment *segment = &module->code[i];

		if (spans(segment->address, segment->size, address, size)) {
			*file_offset = segment->offset + (address - segment->address);
			return 0;
		}
	}
	return -EFAULT;
}

int module__code_offset(const struct module *module, uint64_t address, uint64_t *file_offset)
{
	return code_range_offset(module, address, 1, file_offset);
}

bool module__has_code(const struct module *module, uint64_t address, uint64_t size)
{
	uint64_t offset;

	return code_range_offset(module, address, size, &offset) == 0;
}

int module__read_code(const struct module *module, uint64_t address, void *buffer, size_t size)
{
	uint64_t offset;
	int err = code_range_offset(module, address, size, &offset);

	return err ? err : elf_file__read(module->file, offset, buffer, size);
}

int module__read_data(const struct module *module, uint64_t address, void *buffer, size_t size)
{
	GElf_Phdr header;

	for (int i = 0; gelf_getphdr(module->file->elf, i, &header); i++)
		if (header.p_type == PT_LOAD &&
		    spans(header.p_vaddr, header.p_filesz, address, size))
			return elf_file__read(module->file,
					      header.p_offset + (address - header.p_vaddr), buffer,
					      size);
	return -EFAULT;
}
