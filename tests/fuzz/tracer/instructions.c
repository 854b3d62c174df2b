/* Any bytes as machine code: to each decoder, and then inside a sound library of its CPU. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "library.h"
#include "target/decoder.h"

#define START 0x1000
#define MAX_FIXTURE_SIZE 65536
#define MAX_PATCHES 3
#define MAX_PATCH_SIZE 12

static struct input patches;

static void decode(const struct decoder *decoder, const uint8_t *code, size_t size)
{
	struct listing listing = { 0 };
	uint64_t next = START, target;

	if (!decoder->decode(code, size, START, &listing)) {
		for (size_t i = 0; i < listing.count; next += listing.instructions[i++].size)
			assert(listing.instructions[i].address == next);
		assert(next == START + size);
	}
	free(listing.instructions);
	for (size_t at = 0; at < size; at += decoder->alignment) {
		size_t length = decoder->match_call(code + at, size - at, START + at, &target);

		assert(length <= size - at);
	}
}

/* A module reads its code when asked, so the file can be changed under it. */
static void patch_and_examine(struct module *module, const struct functions *functions)
{
	for (int i = 0; i < MAX_PATCHES && patches.size; i++) {
		const Elf64_Sym *function =
			&functions->symbols[input__byte(&patches) % functions->count];
		uint64_t address = function->st_value + input__byte(&patches) % function->st_size,
			 offset;
		ssize_t size = input__byte(&patches) % MAX_PATCH_SIZE;
		uint8_t code[MAX_PATCH_SIZE];

		input__bytes(&patches, code, size);
		if (module__code_offset(module, address, &offset) ||
		    pwrite(module__fd(module), code, size, offset) != size)
			abort();
		examine_function(module, function->st_value, i % 2 ? 0 : function->st_size);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static uint8_t file[MAX_FIXTURE_SIZE];
	int fd = open(size % 2 ? BUILD_DIR "/fixtures/code-x86_64.so" :
				 BUILD_DIR "/fixtures/code-aarch64.so",
		      O_RDONLY);
	ssize_t file_size = read(fd, file, sizeof(file));

	assert(file_size > 0 && file_size < MAX_FIXTURE_SIZE);
	close(fd);
	decode(&decoder_x86_64, data, size);
	decode(&decoder_aarch64, data, size & ~3UL);
	patches = (struct input){ data, size };
	with_library(file, file_size, patch_and_examine);
	return 0;
}
