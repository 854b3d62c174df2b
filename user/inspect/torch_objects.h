/* Reads single objects of PyTorch's. Their layouts are private and differ between releases, so each
 * object is checked against those that are known. docs/inspect-tensors.md lists them.
 */
#pragma once

#include "inspect/rtti.h"
#include "inspect/torch.h"

enum reading {
	READ_NOTHING, /* it is no live object of that class */
	READ_PARTLY,  /* it is one, but fits no known layout */
	READ_WHOLLY,
};

/* c10::StorageImpl */
struct storage_impl {
	uint64_t data, bytes; /* no bytes unless it owns them */
	uint64_t slice_start; /* where within them it starts, if it is a slice */
	uint8_t device_type;
	int8_t device;
	enum torch_backing backing;
	uint64_t lender; /* what may be the Python object whose memory it uses */
};

/* c10::TensorImpl. One that was read partly has only the first three. */
struct tensor_impl {
	uint64_t storage, autograd_meta;
	uint32_t references;
	uint64_t object; /* Python's, if it has one */
	/* Whether that holds a reference, and whether it is also held by more than the tensor. */
	bool object_refers, python_holds;
	uint64_t parts[5]; /* among which a sparse tensor has its indices and values */
	const char *dtype;
	uint32_t rank;
	int64_t shape[TORCH_MAX_RANK];
	/* In bytes. Between its first and its last, it may step over some. */
	uint64_t start, end, used;
};

/* torch::autograd::AutogradMeta. Any may be 0, or not what it should be. */
struct autograd_meta {
	uint64_t grad, grad_fn, base;
};

/* A slice of a storage reads as that storage. */
enum reading storage_impl__read(struct rtti *rtti, uint64_t address, struct storage_impl *storage);
enum reading tensor_impl__read(struct rtti *rtti, uint64_t address, struct tensor_impl *tensor);
struct autograd_meta autograd_meta__read(struct rtti *rtti, const struct tensor_impl *tensor);

/* Whether @address is an object of a counted class of @kind that has not been released. */
bool torch_object__is_live(struct rtti *rtti, uint64_t address, enum class_kind kind);
/* The live tensor or storage, as @kind says, that a Python object stands for; or 0. */
uint64_t torch_object__unwrap(struct rtti *rtti, uint64_t object, enum class_kind kind);
/* Whether @word could be the counts of a live object. It spares a scan nearly all look-ups. */
static inline bool torch_object__has_counts(uint64_t word)
{
	return (uint32_t)word && !(word & UINT64_C(0x7fffc000f0000000));
}
