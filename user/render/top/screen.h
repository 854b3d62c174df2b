/* The terminal while `top` has it. A thread of its own draws and reads the keys, so a terminal that
 * stalls never holds tracing up.
 */
#pragma once

#include "render/top/choice.h"

struct screen;

/* Call it before any thread starts. Logs one line if there is no terminal. */
int screen__check(void);
/* Until it is closed, what goes to stderr is shown on it. Logs one line on failure. */
int screen__open(bool is_live, struct screen **result);
/* Leaves the terminal as it was, and repeats those messages on it. @screen may be NULL. */
void screen__close(struct screen *screen);

/* Takes @board over. */
void screen__show(struct screen *screen, struct board *board);
void screen__say(struct screen *screen, const char *message);
/* What the user has asked for since the last call, as a set of `enum request`. */
unsigned int screen__take_requests(struct screen *screen);
