#include "fleet/pages.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/mem.h"

#define ANSWER_SECONDS 8
#define STALL_NS (60 * NS_PER_SECOND)
/* A page is reused for this many times what it took to write, so that no number of clients can take
 * more than a tenth of the capture thread for all kinds together.
 */
#define REUSE_FACTOR (10ULL * PAGE_KIND_COUNT)
#define NOTHING PAGE_KIND_COUNT

struct pages {
	int fd;
	_Atomic uint64_t served_ns;
	atomic_int wanted;

	pthread_mutex_t lock;
	pthread_cond_t answered;
	struct page *answer;
	uint64_t cost_ns;
	bool is_closed;

	/* The HTTP thread's alone. */
	struct page *cached[PAGE_KIND_COUNT];
	uint64_t expiry_ns[PAGE_KIND_COUNT];
};

int pages__new(struct pages **result)
{
	int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	struct pages *pages;

	if (fd < 0)
		return -errno;
	pages = xcalloc(1, sizeof(*pages));
	pages->fd = fd;
	pages->served_ns = now_ns();
	pages->wanted = NOTHING;
	pthread_mutex_init(&pages->lock, NULL);
	pthread_cond_init(&pages->answered, NULL);
	*result = pages;
	return 0;
}

void page__release(struct page *page)
{
	if (!page || --page->references)
		return;
	free(page->data);
	free(page);
}

void pages__free(struct pages *pages)
{
	if (!pages)
		return;
	for (int kind = 0; kind < PAGE_KIND_COUNT; kind++)
		page__release(pages->cached[kind]);
	close(pages->fd);
	free(pages);
}

int pages__fd(const struct pages *pages)
{
	return pages->fd;
}

bool pages__is_wanted(struct pages *pages)
{
	pages->served_ns = now_ns();
	return pages->wanted != NOTHING;
}

void pages__serve(struct pages *pages, int (*write)(void *context, enum page_kind kind, FILE *out),
		  void *context)
{
	uint64_t start = clock_ns(CLOCK_THREAD_CPUTIME_ID);

	pthread_mutex_lock(&pages->lock);
	if (pages->wanted != NOTHING) {
		struct page *page = xcalloc(1, sizeof(*page));
		FILE *out = xmemstream(&page->data, &page->size);
		int err = write(context, pages->wanted, out);

		page->references = 1;
		if (fclose(out) || err)
			page__release(page);
		else
			pages->answer = page;
		pages->cost_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - start;
		pages->wanted = NOTHING;
		pthread_cond_signal(&pages->answered);
	}
	pthread_mutex_unlock(&pages->lock);
}

void pages__close(struct pages *pages)
{
	pthread_mutex_lock(&pages->lock);
	pages->is_closed = true;
	pthread_cond_signal(&pages->answered);
	pthread_mutex_unlock(&pages->lock);
}

static void refresh(struct pages *pages, enum page_kind kind)
{
	struct timespec deadline;
	int err = 0;

	page__release(pages->cached[kind]);
	clock_gettime(CLOCK_MONOTONIC, &deadline);
	deadline.tv_sec += ANSWER_SECONDS;
	pthread_mutex_lock(&pages->lock);
	pages->wanted = (int)kind;
	eventfd_write(pages->fd, 1);
	while (pages->wanted != NOTHING && !pages->is_closed && !err)
		err = pthread_cond_clockwait(&pages->answered, &pages->lock, CLOCK_MONOTONIC,
					     &deadline);
	pages->wanted = NOTHING;
	pages->cached[kind] = pages->answer;
	pages->answer = NULL;
	pages->expiry_ns[kind] = now_ns() + pages->cost_ns * REUSE_FACTOR;
	pthread_mutex_unlock(&pages->lock);
}

struct page *pages__get(struct pages *pages, enum page_kind kind)
{
	if (now_ns() >= pages->expiry_ns[kind])
		refresh(pages, kind);
	if (pages->cached[kind])
		pages->cached[kind]->references++;
	return pages->cached[kind];
}

bool pages__is_capture_alive(struct pages *pages)
{
	return pages->served_ns + STALL_NS > now_ns();
}
