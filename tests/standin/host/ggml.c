/* libggml-base.so: backend buffers, with ggml's layouts and tail calls. */
#include <stdlib.h>

#include "../ascend.h"

struct buffer;

/* Passed by value: on the stack on x86_64, and as a pointer to a copy on aarch64. */
struct buffer_interface {
	void (*free_buffer)(struct buffer *buffer);
	void *other_operations[8];
};

struct buffer_type {
	const char *(*get_name)(struct buffer_type *type);
	struct buffer *(*alloc_buffer)(struct buffer_type *type, size_t size);
};

struct device {
	struct buffer *(*buffer_from_host_ptr)(struct device *device, void *ptr, size_t size,
					       size_t max_tensor_size);
};

struct buffer {
	struct buffer_interface interface;
	struct buffer_type *type;
	void *context;
	size_t size;
	int usage;
};

STANDIN_API struct buffer *ggml_backend_buffer_init(struct buffer_type *type,
						    struct buffer_interface interface,
						    void *context, size_t size);
STANDIN_API void ggml_backend_buffer_free(struct buffer *buffer);
STANDIN_API struct buffer *ggml_backend_buft_alloc_buffer(struct buffer_type *type, size_t size);
STANDIN_API struct buffer *ggml_backend_multi_buffer_alloc_buffer(struct buffer **parts,
								  size_t count);
STANDIN_API struct buffer *ggml_backend_cpu_buffer_from_ptr(void *ptr, size_t size);
STANDIN_API struct buffer *ggml_backend_dev_buffer_from_host_ptr(struct device *device, void *ptr,
								 size_t size,
								 size_t max_tensor_size);
STANDIN_API struct buffer_type *ggml_backend_cpu_buffer_type(void);
STANDIN_API struct device *ggml_backend_dev_get(size_t index);

struct buffer *ggml_backend_buffer_init(struct buffer_type *type, struct buffer_interface interface,
					void *context, size_t size)
{
	struct buffer *buffer = malloc(sizeof(*buffer));

	if (!buffer)
		abort();
	*buffer = (struct buffer){ interface, type, context, size, 0 };
	return buffer;
}

void ggml_backend_buffer_free(struct buffer *buffer)
{
	if (!buffer)
		return;
	if (buffer->interface.free_buffer)
		buffer->interface.free_buffer(buffer);
	free(buffer);
}

struct buffer *ggml_backend_buft_alloc_buffer(struct buffer_type *type, size_t size)
{
	static const struct buffer_interface empty;

	if (!size)
		return ggml_backend_buffer_init(type, empty, NULL, 0);
	return type->alloc_buffer(type, size);
}

static void free_parts(struct buffer *buffer)
{
	for (struct buffer **part = buffer->context; *part; part++)
		ggml_backend_buffer_free(*part);
	free(buffer->context);
}

/* A wrapper: its size is the sum of parts that were allocated already. */
struct buffer *ggml_backend_multi_buffer_alloc_buffer(struct buffer **parts, size_t count)
{
	static const struct buffer_interface interface = { .free_buffer = free_parts };
	struct buffer **copy = calloc(count + 1, sizeof(struct buffer *));
	size_t size = 0;

	if (!copy)
		abort();
	for (size_t i = 0; i < count; i++) {
		copy[i] = parts[i];
		size += parts[i]->size;
	}
	return ggml_backend_buffer_init(parts[0]->type, interface, copy, size);
}

static void free_memory(struct buffer *buffer)
{
	free(buffer->context);
}

static struct buffer *cpu_alloc_buffer(struct buffer_type *type, size_t size)
{
	static const struct buffer_interface interface = { .free_buffer = free_memory };
	void *memory = malloc(size);

	return memory ? ggml_backend_buffer_init(type, interface, memory, size) : NULL;
}

struct buffer_type *ggml_backend_cpu_buffer_type(void)
{
	static struct buffer_type type = { .alloc_buffer = cpu_alloc_buffer };

	return &type;
}

struct buffer *ggml_backend_cpu_buffer_from_ptr(void *ptr, size_t size)
{
	static const struct buffer_interface borrowed;
	static struct buffer_type mapped_type = { .alloc_buffer = cpu_alloc_buffer };

	return ggml_backend_buffer_init(&mapped_type, borrowed, ptr, size);
}

static struct buffer *cpu_buffer_from_host_ptr(struct device *device, void *ptr, size_t size,
					       size_t max_tensor_size)
{
	return ggml_backend_cpu_buffer_from_ptr(ptr, size);
}

struct device *ggml_backend_dev_get(size_t index)
{
	static struct device cpu = { cpu_buffer_from_host_ptr };

	return &cpu;
}

struct buffer *ggml_backend_dev_buffer_from_host_ptr(struct device *device, void *ptr, size_t size,
						     size_t max_tensor_size)
{
	return device->buffer_from_host_ptr(device, ptr, size, max_tensor_size);
}
