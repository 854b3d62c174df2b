/* Carries pages from the capture thread, which alone may read the node, to the HTTP thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

enum page_kind {
	PAGE_METRICS,
	PAGE_HEAP,
	PAGE_ALLOCS,
	PAGE_REPORT,
	PAGE_KIND_COUNT
};

struct page {
	char *data;
	size_t size;
	size_t references; /* the HTTP thread's alone */
};

struct pages;

int pages__new(struct pages **result);
void pages__free(struct pages *pages);

/* For the capture thread. The descriptor gives an edge whenever a page is wanted. */
int pages__fd(const struct pages *pages);
/* Each call also counts as a sign of life. */
bool pages__is_wanted(struct pages *pages);
void pages__serve(struct pages *pages, int (*write)(void *context, enum page_kind kind, FILE *out),
		  void *context);
/* Ends the HTTP thread's waits, now and later. */
void pages__close(struct pages *pages);

/* For the HTTP thread. NULL if the capture thread failed, or did not answer in time. */
struct page *pages__get(struct pages *pages, enum page_kind kind);
void page__release(struct page *page);
bool pages__is_capture_alive(struct pages *pages);
