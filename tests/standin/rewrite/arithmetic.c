/* A library to overwrite a probed one with. One call runs through code at every offset where a
 * stand-in has a probe, so a breakpoint that was left behind kills the caller or spoils the result.
 */
#include <stdint.h>

#define STEP                   \
	value = value * 3 + 1; \
	__asm__ volatile("" : "+r"(value));
#define TIMES_4(code) code code code code
#define TIMES_64(code) TIMES_4(TIMES_4(TIMES_4(code)))

__attribute__((visibility("default"))) uint64_t arithmetic(uint64_t value);

/* NOLINTNEXTLINE(readability-function-size) */
uint64_t arithmetic(uint64_t value)
{
	TIMES_64(TIMES_64(STEP))
	return value;
}
