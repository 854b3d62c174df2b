/* Puppet commands that call into libraries, and that interrupt such calls from the inside. */
#include <array>
#include <atomic>
#include <csetjmp>
#include <deque>
#include <dlfcn.h>
#include <new>
#include <stdexcept>

#include "puppet.h"

namespace puppet {

namespace {

using registers = std::array<uint64_t, 6>;
using any_function = uint64_t (*)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);

/* What an "out" argument holds before the call: a failed call must not make a block of it. */
constexpr uint64_t stale_result = 0x5a5a5a5a5000;

std::vector<void *> libraries;
std::atomic<int> armed_point{ -1 };
std::string armed_action;
thread_local jmp_buf escape;

void on_point(standin_point point)
{
	int expected = point;
	words line;

	if (!armed_point.compare_exchange_strong(expected, -1))
		return;
	if (armed_action == "throw")
		throw std::bad_alloc();
	if (armed_action == "longjmp")
		longjmp(escape, 1); // NOLINT(cert-err52-cpp): the jump is what is being tested
	if (armed_action == "cancel")
		cancel_this_thread();

	reply("paused");
	while (receive(line) && line[0] != "resume")
		reply(execute(line));
}

} // namespace

/* NAME or NAME@VERSION. The library loaded last is searched first. */
void *find(const std::string &name)
{
	size_t at = name.find('@');

	for (size_t i = libraries.size() + 1; i-- > 0;) {
		void *library = i ? libraries[i - 1] : RTLD_DEFAULT;
		void *symbol = at == std::string::npos ?
				       dlsym(library, name.c_str()) :
				       dlvsym(library, name.substr(0, at).c_str(), &name[at + 1]);

		if (symbol)
			return symbol;
	}
	throw std::runtime_error("no symbol " + name);
}

/* load PATH */
std::string load(const words &arguments)
{
	void *library = dlopen(arguments.at(0).c_str(), RTLD_NOW);

	if (!library)
		throw std::runtime_error(dlerror());
	libraries.push_back(library);
	return "ok";
}

/* unload: closes the library loaded last. */
std::string unload(const words &arguments)
{
	if (libraries.empty() || dlclose(libraries.back()))
		throw std::runtime_error("nothing was unloaded");
	libraries.pop_back();
	return "ok";
}

/* bytes HEX: answers with the address of a lasting, zero-padded copy. */
std::string keep_bytes(const words &arguments)
{
	static std::deque<std::array<uint8_t, 256>> kept;
	const std::string &hex = arguments.at(0);
	auto &copy = kept.emplace_back();

	for (size_t i = 0; i < hex.size() / 2; i++)
		copy.at(i) = number("0x" + hex.substr(2 * i, 2));
	return std::to_string(reinterpret_cast<uintptr_t>(copy.data()));
}

/* False if the call was left by longjmp. */
STANDIN_FRAME static bool invoke(any_function function, const registers &in, uint64_t *result)
{
	if (setjmp(escape)) // NOLINT(cert-err52-cpp): the jump is what is being tested
		return false;
	*result = function(in[0], in[1], in[2], in[3], in[4], in[5]);
	return true;
}

/* call SYMBOL ARGUMENT...: each is a number or "out". Answers with the result and what came out. */
std::string call(const words &arguments)
{
	auto function = reinterpret_cast<any_function>(find(arguments.at(0)));
	uint64_t out = stale_result;
	uint64_t result = 0;
	registers in = {};

	for (size_t i = 1; i < arguments.size(); i++)
		in.at(i - 1) = arguments[i] == "out" ? reinterpret_cast<uintptr_t>(&out) :
						       number(arguments[i]);
	if (!invoke(function, in, &result))
		return "jumped";
	return std::to_string(result) + ' ' + std::to_string(out);
}

/* churn COUNT SIZE: allocates and frees at the driver. Answers with the pairs that succeeded. */
std::string churn(const words &arguments)
{
	auto *allocate = find_as<decltype(halMemAlloc)>("halMemAlloc");
	auto *release = find_as<decltype(halMemFree)>("halMemFree");
	uint64_t size = number(arguments.at(1));
	uint64_t succeeded = 0;

	for (uint64_t left = number(arguments.at(0)); left; left--) {
		void *address = nullptr;

		if (!allocate(&address, size, hal_flag(SPACE_DEVICE, 0, MODULE_APP)) &&
		    !release(address))
			succeeded++;
	}
	return std::to_string(succeeded);
}

/*
 * arm POINT throw|longjmp|cancel|pause: acts once, inside the next call that reaches the point.
 * A pause answers "paused" and runs further commands right there, until "resume".
 */
std::string arm(const words &arguments)
{
	if (arguments.at(1) == "cancel" && !cancel_this_thread)
		throw std::runtime_error("this build cannot cancel");
	armed_action = arguments[1];
	armed_point = static_cast<int>(number(arguments[0]));
	find_as<decltype(standin_set_callback)>("standin_set_callback")(on_point);
	return "ok";
}

// NOLINTNEXTLINE(misc-no-recursion): the frames are the point
STANDIN_FRAME static void descend(uint64_t frames, const words &command, std::string &answer)
{
	if (frames > 1)
		descend(frames - 1, command, answer);
	else
		answer = execute(command);
	STANDIN_KEEP_FRAME();
}

/* deep FRAMES COMMAND... */
std::string deep(const words &arguments)
{
	std::string answer;

	descend(number(arguments.at(0)), tail(arguments, 1), answer);
	return answer;
}

/* big-frame BYTES COMMAND...: runs under a frame of variable size whose pages stay untouched. */
std::string big_frame(const words &arguments)
{
	void *hole = __builtin_alloca(number(arguments.at(0)));
	std::string answer = execute(tail(arguments, 1));

	__asm__ volatile("" : : "r"(hole) : "memory");
	return answer;
}

} // namespace puppet
