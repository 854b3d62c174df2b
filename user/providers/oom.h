/* Decides which failures mean that memory has run out, and how much to write of each. */
#pragma once

#include "model/oom_record.h"
#include "providers/call_reader.h"

/* Takes every failed call, and while any failure is held, every other call too. */
void ooms__observe(struct call_reader *reader, const struct call *call, const struct operation *op);
/* Memory has run out. Within a short time of a device's last record, this is only counted. */
void ooms__raise(struct call_reader *reader, struct oom oom);
/* Whether the failure @held, which may be NULL, is known not to have been made up for. */
bool ooms__is_unanswered(struct call_reader *reader, const struct oom *held);
/* A pool has given up on @op. What @op does not know is taken from the thread's held failure. */
void ooms__pool_failed(struct call_reader *reader, const struct operation *op);
/* Writes the failures that have been held too long for a retry to be coming. */
void ooms__expire(struct call_reader *reader);
/* Writes what is still owed, before the ledger closes. */
void ooms__finish(struct call_reader *reader, bool process_ended);
