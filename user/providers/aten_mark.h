/* The mstx marks by which msMemScope's dispatch mode tells of ATen operators and their tensors. */
#pragma once

#include "providers/cxx.h"
#include "providers/tensor.h"

struct aten_mark {
	const struct type *type; /* ATEN_START, ATEN_END, or an access's direction */
	bool is_access;
	char name[MAX_NAME_SIZE];
	struct tensor tensor;
};

/* Returns false unless @text is a well-formed mark of this kind. */
bool aten_mark__parse(struct aten_mark *mark, const char *text);
/* Writes the event that @text stands for. Returns false if it stands for none. */
bool aten_mark__take(struct call_reader *reader, const char *text, const struct operation *op);
