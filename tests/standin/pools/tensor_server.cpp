/*
 * A server over any stand-in framework, which leaks a tensor on every tenth request.
 *
 * usage: tensor-server LIBRARY
 * It loads weights, serves and leaks for a while, and prints "ready". Each line on stdin is then a
 * number of requests, for four threads on two devices. The answer lists the tensors that these
 * leaked, as DEVICE,ADDRESS,REQUESTED,BLOCK_SIZE. The number 0 makes and frees a one-byte tensor.
 */
#include <dlfcn.h>
#include <iostream>
#include <sstream>
#include <thread>
#include <utility>
#include <vector>

#include "tensors.h"

constexpr unsigned int threads = 4;
constexpr unsigned int devices = 2;
constexpr unsigned int leak_period = 10;

static decltype(standin_tensor_new) *tensor_new;
static decltype(standin_tensor_delete) *tensor_delete;
static decltype(standin_block_size) *block_size;

STANDIN_FRAME static void leak_attention_mask(unsigned int request, int device, std::ostream &leaks)
{
	uint64_t size = 4 * KIB + 100 * request;
	uint64_t address = tensor_new(size, device);

	leaks << device << ',' << address << ',' << size << ',' << block_size(address) << ' ';
}

/* Makes three tensors that it frees. Few sizes, so threads keep getting each other's addresses. */
STANDIN_FRAME static void handle_request(unsigned int request, int device, std::ostream &leaks)
{
	uint64_t input = tensor_new(1000 + request % 3 * KIB, device);
	uint64_t hidden = tensor_new(request % 7 ? 64 * KIB : 3 * MIB, device);

	tensor_delete(input);
	if (request % leak_period == 0)
		leak_attention_mask(request, device, leaks);
	tensor_delete(tensor_new(2000, device));
	tensor_delete(hidden);
	STANDIN_KEEP_FRAME();
}

static std::string serve(unsigned int requests)
{
	std::vector<std::thread> workers;
	std::ostringstream leaks[threads];
	std::string all;

	for (unsigned int i = 0; i < threads; i++)
		workers.emplace_back([&leaks, i, requests] {
			for (unsigned int request = i + 1; request <= requests; request += threads)
				handle_request(request, i * devices / threads, leaks[i]);
		});
	for (unsigned int i = 0; i < threads; i++) {
		workers[i].join();
		all += leaks[i].str();
	}
	return all;
}

template <typename Function> static void bind(Function *&slot, void *library, const char *name)
{
	slot = reinterpret_cast<Function *>(dlsym(library, name));
}

int main(int argc, char **argv)
{
	void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : nullptr;

	if (!library) {
		std::cerr << (argc == 2 ? dlerror() : "usage: tensor-server LIBRARY") << '\n';
		return 2;
	}
	bind(tensor_new, library, "standin_tensor_new");
	bind(tensor_delete, library, "standin_tensor_delete");
	bind(block_size, library, "standin_block_size");

	tensor_new(30 * MIB, 0);
	uint64_t older_than_tracer = tensor_new(MIB / 2, 0);
	serve(2 * leak_period);
	std::cout << "ready" << std::endl;

	for (unsigned int requests; std::cin >> requests;) {
		if (!requests)
			tensor_delete(tensor_new(1, 0));
		else if (older_than_tracer)
			tensor_delete(std::exchange(older_than_tracer, 0));
		std::cout << serve(requests) << std::endl;
	}
	return 0;
}
