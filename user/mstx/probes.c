/*
 * The probe sites, their semaphores and their SystemTap notes. They are assembly because a compiler
 * may put a prologue or a landing pad before a probe, and move arguments to other registers.
 */
#include "probes.h"

#include <string.h>

#define TEXT_LIMIT 4096

#if defined(__x86_64__)
#define PROBE_ARGUMENTS_1 "8@%rdi"
#define PROBE_ARGUMENTS_2 PROBE_ARGUMENTS_1 " 8@%rsi"
#define PROBE_ARGUMENTS_3 PROBE_ARGUMENTS_2 " 8@%rdx"
#define PROBE_ARGUMENTS_4 PROBE_ARGUMENTS_3 " 8@%rcx"
#elif defined(__aarch64__)
#define PROBE_ARGUMENTS_1 "8@x0"
#define PROBE_ARGUMENTS_2 PROBE_ARGUMENTS_1 " 8@x1"
#define PROBE_ARGUMENTS_3 PROBE_ARGUMENTS_2 " 8@x2"
#define PROBE_ARGUMENTS_4 PROBE_ARGUMENTS_3 " 8@x3"
#else
#error "only x86_64 and aarch64 are supported"
#endif

/* clang-format off */
#define PROBE_DEFINE(name, count) \
	"define_probe " #name ", \"" PROBE_ARGUMENTS_##count "\"\n"

__asm__(".pushsection .stapsdt.base, \"a\", %progbits\n"
	"_.stapsdt.base: .space 1\n"
	".popsection\n"

	".macro define_probe name, arguments\n"
	"	.pushsection .probes, \"aw\", %progbits\n"
	"	.balign 2\n"
	"	.globl mstx_semaphore_\\name\n"
	"	.hidden mstx_semaphore_\\name\n"
	"mstx_semaphore_\\name: .2byte 0\n"
	"	.popsection\n"

	"	.pushsection .text\n"
	"	.balign 16\n"
	"	.globl mstx_probe_\\name\n"
	"	.hidden mstx_probe_\\name\n"
	"	.type mstx_probe_\\name, %function\n"
	"mstx_probe_\\name:\n"
	"	.cfi_startproc\n"
	"	nop\n"
	"	ret\n"
	"	.cfi_endproc\n"
	"	.size mstx_probe_\\name, . - mstx_probe_\\name\n"
	"	.popsection\n"

	"	.pushsection .note.stapsdt, \"\", %note\n"
	"	.balign 4\n"
	"	.4byte 8, 2f - 1f, 3\n"
	"	.asciz \"stapsdt\"\n"
	"1:	.8byte mstx_probe_\\name, _.stapsdt.base, mstx_semaphore_\\name\n"
	"	.asciz \"" MSTX_PROBE_PROVIDER "\", \"\\name\", \"\\arguments\"\n"
	"2:	.balign 4\n"
	"	.popsection\n"
	".endm\n"

	MSTX_PROBES(PROBE_DEFINE));
/* clang-format on */

uint64_t probe_text(const char *text)
{
	if (text)
		__asm__ volatile("" : : "r"(strnlen(text, TEXT_LIMIT)));
	return (uintptr_t)text;
}
