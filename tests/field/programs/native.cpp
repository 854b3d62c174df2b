/* Habits of programs in C and C++. It takes the arguments that pace.py describes. */
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <string>

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <zlib.h>

#define HABIT __attribute__((noinline)) static void

constexpr size_t KIB = 1024;
constexpr int WARM_UP_REQUESTS = 10;

static bool leaks;
static char *volatile sink;

// NOLINTBEGIN(clang-analyzer-unix.Malloc): leaking is what these are for
HABIT lost_malloc()
{
	sink = static_cast<char *>(malloc(256 * KIB)); // cause: lost_malloc
	memset(sink, 1, 256 * KIB);
	if (!leaks)
		free(sink);
}

HABIT lost_new()
{
	void *volatile request = malloc(5000);

	sink = new char[256 * KIB]; // cause: lost_new
	memset(sink, 1, 256 * KIB);
	if (!leaks)
		delete[] sink;
	free(request);
}

/* As the hook of a transport library does. */
HABIT raw_mapping()
{
	const int rights = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_ANONYMOUS;
	long address = syscall(SYS_mmap, 0, 512 * KIB, rights, flags, -1, 0); // cause: raw_mapping

	sink = static_cast<char *>(memset(reinterpret_cast<void *>(address), 1, 512 * KIB));
	if (!leaks)
		munmap(sink, 512 * KIB);
}

/* A buffer that is shrunk in place leaves a hole too small for the next. */
HABIT shrunk_buffers()
{
	char *volatile buffers[10];

	for (auto &buffer : buffers)
		buffer = static_cast<char *>(memset(malloc(100 * KIB), 1, 100 * KIB));
	for (char *buffer : buffers) {
		if (leaks)
			sink = static_cast<char *>(realloc(buffer, 64));
		else
			free(buffer);
	}
}
/* As in TRIQS/nda 136: a shared pointer's own deleter forgets the small node that it is given. */
HABIT forgetful_deleter()
{
	for (int i = 0; i < 1000; i++) {
		auto *node = new std::array<char, 40>(); // cause: forgetful_deleter
		const std::shared_ptr<void> handle(node, [node](void *) {
			sink = node->data();
			if (!leaks)
				delete node;
		});
	}
}
// NOLINTEND(clang-analyzer-unix.Malloc)

/* As in zlib 1005: a path that gives up on a stream never ends it. */
HABIT unended_stream()
{
	z_stream stream = {};

	deflateInit(&stream, Z_BEST_SPEED); // cause: unended_stream
	if (!leaks)
		deflateEnd(&stream);
}

int main(int, char **argv)
{
	const std::map<std::string, void (*)()> habits = {
		{ "lost_malloc", lost_malloc },
		{ "lost_new", lost_new },
		{ "forgetful_deleter", forgetful_deleter },
		{ "unended_stream", unended_stream },
		{ "raw_mapping", raw_mapping },
		{ "shrunk_buffers", shrunk_buffers },
	};
	void (*habit)() = habits.find(argv[1])->second;

	leaks = !strcmp(argv[2], "leaking");
	for (int i = 0; i < WARM_UP_REQUESTS; i++)
		habit();
	puts("ready");
	fflush(stdout);
	getchar();
	for (;;) {
		habit();
		usleep(100000);
	}
}
