/* A seed for the libraries fuzzer, with what mutation would never invent: the symbols and USDT notes
 * that make a file CPython 3.MINOR, and a link to shared DWARF.
 */
.macro symbol name, type
	.globl \name
	.type \name, @\type
\name:
.endm

.macro probe name
	.pushsection .note.stapsdt, "", @note
	.balign 4
	.long 8, 2f - 1f, 3
	.asciz "stapsdt"
1:	.quad destructor, 0, semaphore
	.asciz "python", "\name", "8@%rdi 8@%rsi"
2:	.balign 4
	.popsection
.endm

	.text
destructor:
	.cfi_startproc
	symbol Py_GetCopyright, function
	ret
	.cfi_endproc

	probe function__entry
	probe function__return
	probe line

	.section .probes, "aw"
semaphore:
	.short 0

	.data
	symbol Py_Version, object
	.quad 0x030000f0 | MINOR << 16
	symbol PyCode_Type, object
	.quad 0, 0, 0, 0, CODE_SIZE, 0, destructor
	symbol _PyRuntime, object
	.fill 10, 8, 8

	/* The build ID of the names fixtures. */
	.section .gnu_debugaltlink, ""
	.asciz "/.dwz/shared.debug"
	.byte 0x01, 0x23, 0x45, 0x67, 0x89, 0xab, 0xcd, 0xef
