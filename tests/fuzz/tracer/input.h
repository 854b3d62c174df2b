/* Deals out libFuzzer's bytes. Past their end come zeroes. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct input {
	const uint8_t *data;
	size_t size;
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

void input__bytes(struct input *input, void *buffer, size_t size);
uint8_t input__byte(struct input *input);
/* Any value, but mostly one of a few, so that addresses meet again and sums overflow. */
uint64_t input__word(struct input *input);

/* Returns a descriptor of a file that holds @bytes. */
int input__file(const void *bytes, size_t size);
