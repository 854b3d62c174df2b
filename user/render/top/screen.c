#include "render/top/screen.h"

#include <curses.h>
#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <termios.h>
#include <unistd.h>

#include "render/top/draw.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/mem.h"
#include "util/text.h"
#include "util/write_all.h"

#define POLL_MS 50
/* How long after Esc the rest of an arrow key may come. */
#define ESCAPE_DELAY_MS 100
#define MESSAGE_NS (10 * NS_PER_SECOND)
#define CLOSE_PATIENCE_SECONDS 2
#define MAX_KEPT_MESSAGES (64UL * 1024)

struct screen {
	SCREEN *terminal;
	struct termios modes;
	pthread_t thread;
	bool is_live;
	_Atomic(struct board *) next_board;
	_Atomic(char *) next_message;
	atomic_uint requests;
	atomic_bool is_closing;

	/* stderr leads into a pipe, unless it is no terminal; then both are -1. */
	int real_stderr, stderr_pipe;
	char kept[MAX_KEPT_MESSAGES];
	size_t kept_size;

	struct choice choice;
	char *message;
	uint64_t message_ns;
};

int screen__check(void)
{
	sigset_t resized;

	if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO)) {
		log_line(
			"top needs a terminal; in a script, use `report` or `memscope-bpf -p PID -d 30`");
		return -ENOTTY;
	}
	/* The screen asks for its size itself, and the signal would interrupt any thread. */
	sigemptyset(&resized);
	sigaddset(&resized, SIGWINCH);
	sigprocmask(SIG_BLOCK, &resized, NULL);
	setlocale(LC_CTYPE, "");
	return 0;
}

void screen__show(struct screen *screen, struct board *board)
{
	board__free(atomic_exchange(&screen->next_board, board));
}

void screen__say(struct screen *screen, const char *message)
{
	free(atomic_exchange(&screen->next_message, harmless_text(message)));
}

unsigned int screen__take_requests(struct screen *screen)
{
	return atomic_exchange(&screen->requests, 0);
}

static void read_stderr(struct screen *screen)
{
	char text[4096], *line;
	ssize_t size;

	while ((size = read(screen->stderr_pipe, text, sizeof(text) - 1)) > 0) {
		if ((size_t)size <= sizeof(screen->kept) - screen->kept_size) {
			memcpy(screen->kept + screen->kept_size, text, (size_t)size);
			screen->kept_size += (size_t)size;
		}
		text[size - (text[size - 1] == '\n')] = '\0';
		line = strrchr(text, '\n');
		screen__say(screen, line ? line + 1 : text);
	}
}

static void take_news(struct screen *screen)
{
	struct choice *choice = &screen->choice;
	char *message = atomic_exchange(&screen->next_message, NULL);
	struct board *board;
	struct winsize size;

	if (message || now_ns() - screen->message_ns > MESSAGE_NS) {
		free(screen->message);
		screen->message = message;
		screen->message_ns = now_ns();
	}
	/* Text that is being read does not change under the reader. */
	if (!choice->is_paused && choice->page != PAGE_DETAILS &&
	    (board = atomic_exchange(&screen->next_board, NULL)))
		choice__show(choice, board);
	if (!ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) && is_term_resized(size.ws_row, size.ws_col)) {
		resize_term(size.ws_row, size.ws_col);
		clearok(curscr, true);
	}
}

static void *run(void *argument)
{
	struct screen *screen = argument;
	struct pollfd ready[] = { { STDIN_FILENO, POLLIN, 0 }, { screen->stderr_pipe, POLLIN, 0 } };
	wint_t key;
	int kind;

	setpriority(PRIO_PROCESS, (id_t)gettid(), 0);
	while (!screen->is_closing && !(ready[0].revents & (POLLHUP | POLLERR))) {
		take_news(screen);
		draw(&screen->choice, screen->message ?: "", screen->is_live);
		poll(ready, ARRAY_SIZE(ready), POLL_MS);
		if (ready[1].revents)
			read_stderr(screen);
		while ((kind = get_wch(&key)) != ERR)
			screen->requests |=
				choice__take_key(&screen->choice, key, kind == KEY_CODE_YES);
	}
	screen->requests |= REQUEST_QUIT;
	endwin();
	return NULL;
}

static void divert_stderr(struct screen *screen)
{
	int ends[2];

	screen->real_stderr = screen->stderr_pipe = -1;
	if (!isatty(STDERR_FILENO) || pipe2(ends, O_CLOEXEC | O_NONBLOCK))
		return;
	screen->real_stderr = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
	screen->stderr_pipe = ends[0];
	dup2(ends[1], STDERR_FILENO);
	close(ends[1]);
}

static void restore_stderr(const struct screen *screen)
{
	if (screen->real_stderr < 0)
		return;
	dup2(screen->real_stderr, STDERR_FILENO);
	close(screen->real_stderr);
}

static void free_screen(struct screen *screen)
{
	if (screen->stderr_pipe >= 0) {
		read_stderr(screen);
		close(screen->stderr_pipe);
		write_all(STDERR_FILENO, screen->kept, screen->kept_size);
	}
	delscreen(screen->terminal);
	choice__clear(&screen->choice);
	board__free(screen->next_board);
	free(screen->next_message);
	free(screen->message);
	free(screen);
}

int screen__open(bool is_live, struct screen **result)
{
	struct screen *screen = xcalloc(1, sizeof(*screen));
	int err;

	tcgetattr(STDIN_FILENO, &screen->modes);
	screen->is_live = is_live;
	screen->terminal = newterm(NULL, stdout, stdin);
	if (!screen->terminal || !tigetstr("cup")) {
		if (screen->terminal)
			endwin();
		log_line("top cannot draw on a terminal of type '%s'; set TERM, as in TERM=xterm",
			 getenv("TERM") ?: "");
		free(screen);
		return -ENOTSUP;
	}
	/* Ctrl-Z would stop the tracer with its probes on, and nobody to keep their budget. */
	raw();
	noecho();
	curs_set(0);
	keypad(stdscr, true);
	nodelay(stdscr, true);
	set_escdelay(ESCAPE_DELAY_MS);
	draw__prepare();
	divert_stderr(screen);
	err = pthread_create(&screen->thread, NULL, run, screen);
	if (!err) {
		*result = screen;
		return 0;
	}
	endwin();
	restore_stderr(screen);
	free_screen(screen);
	log_line("cannot start a thread (%s); check the limit on processes", strerror(err));
	return -err;
}

void screen__close(struct screen *screen)
{
	struct timespec deadline;
	bool is_stuck;

	if (!screen)
		return;
	screen->is_closing = true;
	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += CLOSE_PATIENCE_SECONDS;
	is_stuck = pthread_timedjoin_np(screen->thread, NULL, &deadline);
	restore_stderr(screen);
	/* The trace must still be finished, so a thread that waits for the terminal is left to it.
	 */
	if (is_stuck)
		tcsetattr(STDIN_FILENO, TCSANOW, &screen->modes);
	else
		free_screen(screen);
}
