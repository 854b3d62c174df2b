#include "input.h"

#include <assert.h>
#include <string.h>
#include <sys/mman.h>

#include "util/write_all.h"

void input__bytes(struct input *input, void *buffer, size_t size)
{
	size_t given = size < input->size ? size : input->size;

	memset(mempcpy(buffer, input->data, given), 0, size - given);
	input->data += given;
	input->size -= given;
}

uint8_t input__byte(struct input *input)
{
	uint8_t byte;

	input__bytes(input, &byte, 1);
	return byte;
}

uint64_t input__word(struct input *input)
{
	uint8_t choice = input__byte(input);
	uint64_t word = choice % 8;

	switch (choice / 32) {
	case 0:
	case 1:
		return word;
	case 2:
	case 3:
	case 4:
		return word * 4096;
	case 5:
		return choice & 8 ? ~word : -word * 4096;
	case 6:
		return 1ULL << input__byte(input) % 64;
	default:
		input__bytes(input, &word, sizeof(word));
		return word;
	}
}

int input__file(const void *bytes, size_t size)
{
	int fd = memfd_create("input", 0), err = write_all(fd, bytes, size);

	assert(!err);
	return fd;
}
