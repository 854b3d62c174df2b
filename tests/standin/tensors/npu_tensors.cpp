// torch_npu's subclasses of PyTorch's real storage and tensor, and calls by which a test makes
// them.
#include <c10/core/TensorImpl.h>

#include <mutex>

#include "npu_pool.h"

namespace pool = c10_npu::NPUCachingAllocator;

namespace torch_npu {

struct NPUStorageImpl : c10::StorageImpl {
	using StorageImpl::StorageImpl;

	c10::SmallVector<int64_t, 5> base_sizes, base_strides, storage_sizes;
	int64_t base_offset = 0;
	char base_dtype = 0;
	int origin_format = -1, npu_format = 2;
	caffe2::TypeMeta data_type;
	uint64_t unique_id = 0;
	std::mutex unique_id_mutex;
	void *lazy_fusion_data = nullptr;
};

struct NPUTensorImpl : c10::TensorImpl {
	NPUTensorImpl(c10::Storage storage, int64_t rows, int64_t columns)
		: TensorImpl(std::move(storage), c10::DispatchKey::PrivateUse1,
			     caffe2::TypeMeta::Make<c10::BFloat16>())
	{
		set_sizes_contiguous({ rows, columns });
	}
};

} // namespace torch_npu

static c10::Storage storage_of(c10::DataPtr data, size_t bytes)
{
	return c10::Storage(c10::make_intrusive<torch_npu::NPUStorageImpl>(
		c10::StorageImpl::use_byte_size_t(), (int64_t)bytes, std::move(data),
		pool::allocator.load(), true));
}

static c10::TensorImpl *tensor_of(c10::Storage storage, int64_t rows, int64_t columns)
{
	return c10::make_intrusive<torch_npu::NPUTensorImpl>(std::move(storage), rows, columns)
		.release();
}

extern "C" {

C10_EXPORT c10::TensorImpl *npu_empty(int64_t rows, int64_t columns, int device, uint64_t stream,
				      uint64_t graph)
{
	const size_t bytes = 2 * rows * columns;

	pool::placement = { device, stream, graph };
	return tensor_of(storage_of(pool::allocator.load()->allocate(bytes), bytes), rows, columns);
}

C10_EXPORT c10::TensorImpl *npu_first_row(c10::TensorImpl *tensor)
{
	return tensor_of(tensor->storage(), 1, tensor->size(1));
}

// As torch_npu's from_blob(), which names the allocator though the memory is not the storage's.
C10_EXPORT c10::TensorImpl *npu_borrow_first_row(c10::TensorImpl *tensor, bool with_deleter)
{
	void *data = tensor->mutable_data();
	c10::DataPtr pointer(data, tensor->device());

	if (with_deleter)
		pointer = c10::InefficientStdFunctionContext::makeDataPtr(
			data, [](void *) {}, tensor->device());
	return tensor_of(storage_of(std::move(pointer), 2 * tensor->size(1)), 1, tensor->size(1));
}

// Leaves its storage to C++ alone.
C10_EXPORT void npu_keep_storage(c10::TensorImpl *tensor)
{
	c10::Storage(tensor->storage()).unsafeReleaseStorageImpl();
}

C10_EXPORT const void *npu_address(c10::TensorImpl *tensor)
{
	return tensor->data();
}

C10_EXPORT void npu_record_stream(c10::TensorImpl *tensor, uint64_t stream)
{
	pool::record_stream(tensor->data(), stream);
}

C10_EXPORT void npu_drop(c10::TensorImpl *tensor)
{
	c10::raw::intrusive_ptr::decref(tensor);
}

// Moves what follows the tensor's Python object by two words, as an unknown release might.
C10_EXPORT void npu_disguise(c10::TensorImpl *tensor)
{
	auto *start = reinterpret_cast<char *>(tensor->pyobj_slot() + 1);

	memmove(start + 16, start, reinterpret_cast<char *>(tensor + 1) - start - 16);
}
}
