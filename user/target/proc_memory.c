#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <sys/uio.h>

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
