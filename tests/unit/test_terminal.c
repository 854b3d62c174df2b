#include "sandbox.h"

#include "formats/terminal.h"

/* An mstx domain's name is the type of its pool. */
static void a_pool_name_cannot_steer_the_terminal(void **state)
{
	const struct block_kind kind = { .type = "kv\033[2J" };
	const struct block block = { .size = 5, .kind = &kind };
	struct model *model = model__new(NULL);
	size_t size;
	char *text;
	FILE *out = xmemstream(&text, &size);

	(void)state;
	model__count_leftover(model, model__pool(model, kind.type, 0), &block, BLOCK_LIVE);
	terminal__summary(out, model, false);
	fclose(out);
	assert_non_null(strstr(text, "\n0        kv\\x1b[2J                5 B  "));
	assert_non_null(strstr(text, "5 B in 1 block, kv\\x1b[2J on device 0\n"));
	free(text);
	model__free(model);
}

static void an_unknown_device_is_not_the_host(void **state)
{
	const struct block_kind kind = { 0 };
	const struct block block = { .size = 5, .kind = &kind };
	struct model *model = model__new(NULL);
	size_t size;
	char *text;
	FILE *out = xmemstream(&text, &size);

	(void)state;
	model__count_leftover(model, model__pool(model, "CUDA", NO_DEVICE), &block, BLOCK_LIVE);
	model__count_leftover(model, model__pool(model, "LIBC", NO_DEVICE), &block, BLOCK_LIVE);
	terminal__summary(out, model, false);
	fclose(out);
	assert_non_null(strstr(text, "\nunknown  CUDA "));
	assert_non_null(strstr(text, "\nhost     LIBC "));
	assert_non_null(strstr(text, "block, CUDA on an unknown device\n"));
	assert_non_null(strstr(text, "block, LIBC\n"));
	free(text);
	model__free(model);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_pool_name_cannot_steer_the_terminal),
		cmocka_unit_test(an_unknown_device_is_not_the_host),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
