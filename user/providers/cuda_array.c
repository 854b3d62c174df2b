#include "providers/cuda_array.h"

#include <stdbool.h>
#include <sys/param.h>

#include "model/sizes.h"
#include "util/mem.h"

/* CUDA_ARRAY3D_LAYERED and CUDA_ARRAY3D_CUBEMAP: the depth counts layers, alike at each level. */
#define HAS_LAYERS (0x01 | 0x04)
#define LAST_PLAIN_FORMAT 0x20

/* Ranges of CUarray_format. A plain format's bits are those of one channel. A compressed one comes
 * in squares of elements.
 */
static const struct format {
	uint8_t first, last, bits, square;
} formats[] = {
	/* clang-format off */
	{ 0x01, 0x01, 8, 1 }, { 0x02, 0x02, 16, 1 }, { 0x03, 0x03, 32, 1 }, /* unsigned */
	{ 0x08, 0x08, 8, 1 }, { 0x09, 0x09, 16, 1 }, { 0x0a, 0x0a, 32, 1 }, /* signed */
	{ 0x10, 0x10, 16, 1 }, { 0x20, 0x20, 32, 1 }, { 0x50, 0x50, 32, 1 }, /* half, float, RGB10 */
	{ 0x91, 0x92, 4, 4 }, { 0x93, 0x96, 8, 4 }, { 0x97, 0x98, 4, 4 }, { 0x99, 0x9e, 8, 4 }, /* BC */
	{ 0x9f, 0xa1, 24, 1 }, { 0xb0, 0xb0, 12, 1 }, /* P010, P016, NV12 */
	{ 0xc0, 0xc0, 8, 1 }, { 0xc1, 0xc1, 16, 1 }, { 0xc2, 0xc2, 32, 1 }, /* normalised */
	{ 0xc3, 0xc3, 16, 1 }, { 0xc4, 0xc4, 32, 1 }, { 0xc5, 0xc5, 64, 1 },
	{ 0xc6, 0xc6, 8, 1 }, { 0xc7, 0xc7, 16, 1 }, { 0xc8, 0xc8, 32, 1 },
	{ 0xc9, 0xc9, 16, 1 }, { 0xca, 0xca, 32, 1 }, { 0xcb, 0xcb, 64, 1 },
	/* clang-format on */
};

static uint64_t level_size(const struct cuda_array *array, const struct format *format)
{
	uint64_t bits = format->bits * (format->last <= LAST_PLAIN_FORMAT ? array->channels : 1ULL);

	bits = size_product(bits, size_rounded_up(MAX(array->width, 1), format->square));
	bits = size_product(bits, size_rounded_up(MAX(array->height, 1), format->square));
	return size_product(bits, MAX(array->depth, 1)) / 8;
}

uint64_t cuda_array__size(struct cuda_array array, uint32_t mipmap_levels)
{
	const struct format *format = formats;
	bool has_layers = array.flags & HAS_LAYERS;
	uint64_t size = 0;

	while (array.format < format->first || array.format > format->last)
		if (++format == formats + ARRAY_SIZE(formats))
			return 0;
	/* The driver makes at least one level, and none below a single element. */
	for (uint32_t level = 1;; level++) {
		size = size_sum(size, level_size(&array, format));
		array.width /= 2;
		array.height /= 2;
		array.depth /= has_layers ? 1 : 2;
		if (level >= mipmap_levels ||
		    (!array.width && !array.height && (has_layers || !array.depth)))
			return size;
	}
}
