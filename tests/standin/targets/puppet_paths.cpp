/* Allocates at the end of many call paths, with nothing in between that would wipe the stack. So
 * the return addresses of one path lie about in the untouched parts of the next one's frames.
 */
#include <cstdlib>

#include "puppet.h"

namespace puppet {

namespace {

using step_function = void (*)(const char *path);

step_function step_for(const char *path);

decltype(halMemAlloc) *allocate;
uint64_t next_size;

STANDIN_FRAME void arrive(const char *path)
{
	void *address = nullptr;

	if (allocate(&address, next_size, hal_flag(SPACE_DEVICE, 0, MODULE_APP)))
		abort();
}

template <char letter, size_t bytes> STANDIN_FRAME void fixed(const char *path)
{
	char hole[bytes];

	step_for(path + 1)(path + 1);
	__asm__ volatile("" : : "r"(hole) : "memory");
}

STANDIN_FRAME void varying(const char *path)
{
	void *hole = __builtin_alloca(size_t{ 16 } * (*path - '0'));

	step_for(path + 1)(path + 1);
	__asm__ volatile("" : : "r"(hole) : "memory");
}

step_function step_for(const char *path)
{
	switch (*path) {
	case '\0':
		return arrive;
	case 'a':
		return fixed<'a', 16>;
	case 'b':
		return fixed<'b', 16>;
	case 'c':
		return fixed<'c', 48>;
	case 'd':
		return fixed<'d', 9000>;
	default:
		return varying;
	}
}

} // namespace

/* paths PATH...: in a path, a to d are frames of fixed sizes, and a digit is one of a varying size.
 * The blocks' sizes count up from 1.
 */
std::string paths(const words &arguments)
{
	allocate = find_as<decltype(halMemAlloc)>("halMemAlloc");
	for (const std::string &path : arguments) {
		next_size++;
		step_for(path.c_str())(path.c_str());
	}
	return "ok";
}

} // namespace puppet
