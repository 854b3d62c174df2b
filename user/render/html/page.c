#include "render/html/page.h"

#define FILE_TEXT(name) ".incbin \"user/render/html/" name "\"\n"
#define TEXT(text) ".ascii \"" text "\"\n"

/* The scripts share one scope, and page.js, which starts the page, comes last. */
/* clang-format off */
__asm__(".pushsection .rodata\n"
	"page_head:\n"
	FILE_TEXT("page.html")
	TEXT("<style>") FILE_TEXT("page.css") TEXT("</style>")
	TEXT("<script id=data type=application/json>")
	".byte 0\n"
	"page_tail:\n"
	TEXT("</script><script type=module>")
	FILE_TEXT("text.js")
	FILE_TEXT("trace.js")
	FILE_TEXT("plot.js")
	FILE_TEXT("usage.js")
	FILE_TEXT("map.js")
	FILE_TEXT("flame.js")
	FILE_TEXT("blocks.js")
	FILE_TEXT("pools.js")
	FILE_TEXT("answer.js")
	FILE_TEXT("page.js")
	TEXT("</script></body></html>\\n")
	".byte 0\n"
	".popsection\n");
/* clang-format on */

extern const char page_head[] __attribute__((visibility("hidden")));
extern const char page_tail[] __attribute__((visibility("hidden")));

void write_page(FILE *out, const struct json *data)
{
	const char *rest = data->text, *end = rest + data->length, *bracket;

	fputs(page_head, out);
	/* Only "<" can end the element or open a comment, and JSON has it only in strings. */
	for (; (bracket = memchr(rest, '<', (size_t)(end - rest))); rest = bracket + 1) {
		fwrite(rest, 1, (size_t)(bracket - rest), out);
		fputs("\\u003c", out);
	}
	fwrite(rest, 1, (size_t)(end - rest), out);
	fputs(page_tail, out);
}
