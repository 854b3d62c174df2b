/* Lays a board out on curses' screen, at whatever size that has. */
#pragma once

#include "render/top/choice.h"

/* Call it once, after curses has started. */
void draw__prepare(void);
/* @message takes the line above the keys, unless it is empty. */
void draw(struct choice *choice, const char *message, bool is_live);
