#include "providers/tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "util/mem.h"

/* More than any device holds, and far from overflow when multiplied by an element's bits. */
#define MAX_ELEMENTS (1ULL << 48)

const struct type aten_start_type = { .name = "ATEN_START",
				      .role = ROLE_OPERATOR_START,
				      .works_on = ROLE_TENSORS };
const struct type aten_end_type = { .name = "ATEN_END",
				    .role = ROLE_OPERATOR_END,
				    .works_on = ROLE_TENSORS };
const struct type read_type = { .name = "READ" };
const struct type write_type = { .name = "WRITE" };
const struct type unknown_type = { .name = "UNKNOWN" };

static const struct {
	const char *name;
	unsigned int bits;
} dtypes[] = {
	[0] = { "float32", 32 },     [1] = { "float16", 16 },	   [2] = { "int8", 8 },
	[3] = { "int32", 32 },	     [4] = { "uint8", 8 },	   [6] = { "int16", 16 },
	[7] = { "uint16", 16 },	     [8] = { "uint32", 32 },	   [9] = { "int64", 64 },
	[10] = { "uint64", 64 },     [11] = { "float64", 64 },	   [12] = { "bool", 8 },
	[16] = { "complex64", 64 },  [17] = { "complex128", 128 }, [27] = { "bfloat16", 16 },
	[29] = { "int4", 4 },	     [30] = { "uint1", 1 },	   [33] = { "complex32", 32 },
	[34] = { "hifloat8", 8 },    [35] = { "float8_e5m2", 8 },  [36] = { "float8_e4m3fn", 8 },
	[37] = { "float8_e8m0", 8 }, [38] = { "float6_e3m2", 6 },  [39] = { "float6_e2m3", 6 },
	[40] = { "float4_e2m1", 4 }, [41] = { "float4_e1m2", 4 },
};

unsigned int tensor__set_dtype(struct tensor *tensor, int32_t dtype)
{
	if ((uint32_t)dtype >= ARRAY_SIZE(dtypes) || !dtypes[dtype].name)
		return 0;
	snprintf(tensor->dtype, sizeof(tensor->dtype), "%s", dtypes[dtype].name);
	return dtypes[dtype].bits;
}

bool tensor__set_shape(struct tensor *tensor, const int64_t *dims, uint64_t rank,
		       uint64_t *elements)
{
	uint64_t product = 1;
	char *out = tensor->shape;

	if (rank > MAX_RANK)
		return false;
	for (size_t i = 0; i < rank; i++)
		if (dims[i] < 0 || __builtin_mul_overflow(product, dims[i], &product) ||
		    product > MAX_ELEMENTS)
			return false;
	*out++ = '[';
	for (size_t i = 0; i < rank; i++)
		out += sprintf(out, "%s%" PRId64, i ? "," : "", dims[i]);
	memcpy(out, "]", sizeof("]"));
	if (elements)
		*elements = product;
	return true;
}

static const struct block *innermost_block(struct matcher *matcher, uint64_t address)
{
	const struct block *block = NULL;

	for (unsigned int i = 0; i < keyspace_count; i++) {
		const struct entry *entry =
			declared_keyspaces[i]->holds_operands ?
				ledger__around(matcher__ledger(matcher), i, address) :
				NULL;

		if (entry && !entry->is_in_doubt &&
		    (!block || type__lies_inside(entry->block.kind->type, block->kind->type)))
			block = &entry->block;
	}
	return block ?: matcher__driver_block(matcher, address);
}

const struct block *tensor__describe(const struct tensor *tensor, struct call_reader *reader,
				     struct attrs *attrs)
{
	const struct block *block = innermost_block(reader->matcher, tensor->address);

	attrs__if_known(attrs, "allocation_id", block ? block->id : 0, block);
	if (tensor->has_size)
		attrs__unsigned(attrs, "size", tensor->size);
	attrs__text(attrs, "dtype", *tensor->dtype ? tensor->dtype : NULL);
	attrs__text(attrs, "shape", *tensor->shape ? tensor->shape : NULL);
	return block;
}

void tensor__access(const struct tensor *tensor, struct call_reader *reader,
		    const struct operation *op, const struct type *direction)
{
	struct operation about = { .name = op->name, .tid = op->tid, .address = tensor->address };
	const struct block *block;
	struct attrs attrs;

	/* An empty tensor, or an optional one that was left out. */
	if (!tensor->address)
		return;
	attrs.count = 0;
	block = tensor__describe(tensor, reader, &attrs);
	attrs__text(&attrs, "type", block ? block->kind->type->name : NULL);
	about.block = block;
	about.kind.type = direction;
	about.kind.device = block ? block->kind->device : NO_DEVICE;
	call_reader__event(reader, EVENT_ACCESS, &about, &attrs);
}
