// Uses the native heap and mappings in the way that each line of its input names, and answers with
// the addresses that it got. It is built against each allocator.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <new>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define STEP extern "C" __attribute__((noinline, noclone))

constexpr size_t UNIT = 512 << 10;
constexpr std::align_val_t ALIGNMENT{ 256 };
constexpr int ACCESS = PROT_READ | PROT_WRITE, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS;

static void *told(void *block, size_t touched = 0)
{
	memset(block, 1, touched);
	printf("%ju ", static_cast<uintmax_t>(reinterpret_cast<uintptr_t>(block)));
	return block;
}

// The blocks that stay are what the tests look for.
// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks,clang-analyzer-unix.Malloc)

// The blocks are 3000, 3001, ... bytes. The last four stay.
STEP void use_operators()
{
	size_t size = 3000;

	operator delete(told(operator new(size++)));
	operator delete[](told(operator new[](size++)));
	operator delete(told(operator new(size)), size), size++;
	operator delete[](told(operator new[](size)), size), size++;
	operator delete(told(operator new(size++, std::nothrow)), std::nothrow);
	operator delete[](told(operator new[](size++, std::nothrow)), std::nothrow);
	free(told(malloc(size++)));
	free(told(calloc(1, size++)));
	told(operator new(size++));
	told(operator new[](size++));
	told(operator new(size++, std::nothrow));
	told(malloc(size));
}

// The blocks are 4096, 8192, ... bytes, since the C++ library rounds up. The last stays.
STEP void use_aligned_operators()
{
	constexpr size_t unit = 4096;

	operator delete(told(operator new(unit, ALIGNMENT)), ALIGNMENT);
	operator delete[](told(operator new[](2 * unit, ALIGNMENT)), ALIGNMENT);
	operator delete(told(operator new(3 * unit, ALIGNMENT)), 3 * unit, ALIGNMENT);
	operator delete[](told(operator new[](4 * unit, ALIGNMENT)), 4 * unit, ALIGNMENT);
	operator delete(told(operator new(5 * unit, ALIGNMENT, std::nothrow)), ALIGNMENT,
			std::nothrow);
	told(operator new[](6 * unit, ALIGNMENT, std::nothrow));
}

STEP void run_out()
{
	volatile size_t impossible = size_t{ 1 } << 60;

	try {
		told(operator new(impossible));
	} catch (const std::bad_alloc &) {
		told(nullptr);
	}
}

static inline __attribute__((always_inline)) void *map_by_instruction(size_t size)
{
#ifdef __aarch64__
	register long x8 asm("x8") = SYS_mmap, result asm("x0") = 0, x1 asm("x1") = size;
	register long x2 asm("x2") = ACCESS, x3 asm("x3") = ANONYMOUS, x4 asm("x4") = -1;
	register long x5 asm("x5") = 0;

	asm volatile("svc 0"
		     : "+r"(result)
		     : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
		     : "memory");
#else
	register long r10 asm("r10") = ANONYMOUS, r8 asm("r8") = -1, r9 asm("r9") = 0;
	long result = SYS_mmap;

	asm volatile("syscall"
		     : "+a"(result)
		     : "D"(0), "S"(size), "d"(ACCESS), "r"(r10), "r"(r8), "r"(r9)
		     : "rcx", "r11", "memory");
#endif
	return reinterpret_cast<void *>(result);
}

static inline __attribute__((always_inline)) void *map_by_function(size_t size)
{
	return reinterpret_cast<void *>(syscall(SYS_mmap, 0, size, ACCESS, ANONYMOUS, -1, 0));
}

// Three mappings stay, of one, two and three units.
STEP void use_system_calls()
{
	void *first = told(map_by_instruction(UNIT));
	void *shrunk = told(map_by_function(4 * UNIT));

	told(mmap(nullptr, 3 * UNIT, ACCESS, ANONYMOUS, -1, 0));
	syscall(SYS_mremap, shrunk, 4 * UNIT, 2 * UNIT, 0);
	syscall(SYS_munmap, static_cast<char *>(first) + 1, UNIT);
	syscall(SYS_munmap, mmap(nullptr, UNIT, ACCESS, ANONYMOUS, -1, 0), UNIT);
	munmap(map_by_function(UNIT), UNIT);
}

STEP void keep_block()
{
	told(operator new[](UNIT), UNIT);
	asm volatile("");
}

STEP void keep_mapping()
{
	told(map_by_function(UNIT), UNIT);
	asm volatile("");
}

// Large enough that every allocator has to map more.
STEP void grow_allocator()
{
	told(malloc(4096 * UNIT));
	asm volatile("");
}

STEP void churn()
{
	for (int i = 0; i < 1000; i++) {
		void *volatile block = malloc(UNIT / 16);

		free(block);
	}
}

int main()
{
	struct step {
		const char *name;
		void (*run)();
	};
	char line[64];

	for (puts("ready"), fflush(stdout); scanf("%63s", line) == 1; puts(""), fflush(stdout))
		for (const step &known : { step{ "operators", use_operators },
					   { "aligned", use_aligned_operators },
					   { "run-out", run_out },
					   { "system-calls", use_system_calls },
					   { "block", keep_block },
					   { "mapping", keep_mapping },
					   { "grow", grow_allocator },
					   { "churn", churn } })
			if (!strcmp(line, known.name))
				known.run();
	return 0;
}

// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks,clang-analyzer-unix.Malloc)
