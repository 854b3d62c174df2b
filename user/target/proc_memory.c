#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/uio.h>
#include <unistd.h>

#include "target/pagemap.h"
#include "target/proc.h"

/* Divides every page size, so a piece is mapped as a whole or not at all. */
#define TEXT_PIECE 256

int proc__read_memory(pid_t tid, uint64_t address, void *buffer, size_t size)
{
	const struct iovec local = { buffer, size }, remote = { (void *)(uintptr_t)address, size };
	ssize_t count = process_vm_readv(tid, &local, 1, &remote, 1, 0);

	if (count < 0)
		return -errno;
	return (size_t)count == size ? 0 : -EFAULT;
}

uint64_t proc__read_word(pid_t tid, uint64_t address)
{
	uint64_t word;

	return proc__read_memory(tid, address, &word, sizeof(word)) ? 0 : word;
}

static bool read_word_of(pid_t tid, const char *name, uint64_t offset, uint64_t *word)
{
	char path[48];
	bool is_read;
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/%s", tid, name);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	is_read = pread(fd, word, sizeof(*word), (off_t)offset) == sizeof(*word);
	close(fd);
	return is_read;
}

/* Through `mem`, since process_vm_readv() would copy a page that a forked worker shares. */
bool proc__read_resident_word(pid_t tid, uint64_t address, uint64_t *word)
{
	const uint64_t page = address / (uint64_t)getpagesize();
	uint64_t entry;

	return address % sizeof(*word) == 0 &&
	       read_word_of(tid, "pagemap", page * sizeof(entry), &entry) &&
	       (entry & (PAGE_PRESENT | PAGE_FILE_OR_SHARED)) == PAGE_PRESENT &&
	       read_word_of(tid, "mem", address, word);
}

int proc__read_text(pid_t tid, uint64_t address, char *text, size_t size)
{
	size_t length = 0;
	int err = 0;

	while (length + 1 < size && !err && !memchr(text, 0, length)) {
		size_t piece = MIN(TEXT_PIECE - (address + length) % TEXT_PIECE, size - 1 - length);

		err = proc__read_memory(tid, address + length, text + length, piece);
		length += err ? 0 : piece;
	}
	text[length] = '\0';
	return err;
}
