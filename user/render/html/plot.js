// A canvas with time across it: the axes, the marks, and zooming with the pointer and the keys.

const MARGIN = { left: 112, right: 8, top: 16, bottom: 20 };
const MARK_COLOURS = { step: "axis", oom: "alarm", loss: "warning" };
const DRAG_PIXELS = 4;
// What one press of a key moves the moment by, and pans by, as parts of the width.
const KEY_STEP = 0.02, KEY_PAN = 0.2;

// Sizes the canvas to its box, which also clears it. Drawing is then in CSS pixels.
function freshContext(canvas) {
	canvas.width = canvas.clientWidth * devicePixelRatio;
	canvas.height = canvas.clientHeight * devicePixelRatio;
	const context = canvas.getContext("2d");
	context.scale(devicePixelRatio, devicePixelRatio);
	context.font = `11px ${getComputedStyle(canvas).fontFamily}`;
	return context;
}

// A range of at least one unit, moved and cut to lie within the limits.
function fitRange([from, to], [first, last]) {
	const span = Math.min(Math.max(to - from, 1), last - first);
	from = Math.min(Math.max(from, first), last - span);
	return [from, from + span];
}

const scaleAbout = (range, centre, factor) => range.map((end) => centre + (end - centre) * factor);

class Plot {
	constructor(canvas) {
		this.canvas = canvas;
	}

	begin(times, values) {
		this.context = freshContext(this.canvas);
		this.width = this.canvas.clientWidth - MARGIN.left - MARGIN.right;
		this.height = this.canvas.clientHeight - MARGIN.top - MARGIN.bottom;
		this.times = times;
		this.values = values;
		this.context.translate(MARGIN.left, MARGIN.top);
	}

	clip() {
		this.context.clip(new Path2D(`M-5 0h${this.width + 10}v${this.height + 1}H-5z`));
	}

	x(time) {
		return (time - this.times[0]) / (this.times[1] - this.times[0]) * this.width;
	}

	y(value) {
		return (this.values[1] - value) / (this.values[1] - this.values[0]) * this.height;
	}

	// The time and value under the pointer, and how much of each one pixel spans.
	locate(event) {
		const box = this.canvas.getBoundingClientRect();
		const within = (offset, size) => Math.min(Math.max(offset, 0), size);
		const timeStep = (this.times[1] - this.times[0]) / this.width;
		const valueStep = (this.values[1] - this.values[0]) / this.height;
		const x = within(event.clientX - box.left - MARGIN.left, this.width);
		const y = within(event.clientY - box.top - MARGIN.top, this.height);
		return { time: this.times[0] + x * timeStep, value: this.values[1] - y * valueStep,
			timeStep, valueStep };
	}

	label(text, x, y, align, colour = themeColour("muted")) {
		Object.assign(this.context, { fillStyle: colour, textAlign: align });
		this.context.fillText(text, x, y);
	}

	vertical(x, colour, width = 1) {
		this.context.fillStyle = colour;
		this.context.fillRect(Math.round(x), 0, width, this.height);
	}

	horizontal(value, colour) {
		this.context.fillStyle = colour;
		this.context.fillRect(0, Math.round(this.y(value)), this.width, 1);
	}

	valueLabel(value, text) {
		this.label(text, -8, this.y(value) + 4, "right");
	}

	timeAxis() {
		const rough = Math.max((this.times[1] - this.times[0]) / this.width * 100, 1);
		const power = 10 ** Math.floor(Math.log10(rough));
		const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
		const first = Math.ceil(this.times[0] / step);
		for (let i = 0; i <= this.width / 100 && (first + i) * step <= this.times[1]; i++) {
			const time = (first + i) * step, x = this.x(time);
			this.label(time ? formatTime(time, step) : "0", x, this.height + 15,
				x > this.width - 30 ? "right" : "center");
		}
		this.horizontal(this.values[0], themeColour("axis"));
	}

	// Steps thin out where they crowd; an OOM or a loss always gets its line.
	marks(marks) {
		const taken = [];
		for (const kind of ["oom", "loss", "step"]) {
			const colour = themeColour(MARK_COLOURS[kind]);
			let last = -Infinity;
			for (const mark of marks) {
				const x = this.x(mark.time);
				if (mark.kind !== kind || x < 0 || x > this.width ||
					x - last < (kind === "step" ? 64 : 1))
					continue;
				last = x;
				this.vertical(x, colour, kind === "oom" ? 2 : 1);
				if (taken.some((other) => Math.abs(other - x) < 50))
					continue;
				taken.push(x);
				this.label(mark.label, x, -4, x > this.width - 24 ? "right" : "center",
					kind === "step" ? undefined : colour);
			}
		}
	}

	cursor(time) {
		if (time === null || time < this.times[0] || time > this.times[1])
			return;
		const x = Math.round(this.x(time));
		this.context.fillStyle = themeColour("ink");
		for (let y = 0; y < this.height; y += 6)
			this.context.fillRect(x, y, 1, 4);
		this.context.fill(new Path2D(`M${x - 4} 0h9l-4.5 6z`));
	}

	// `actions` has zoom(times, values, gesture), pick(point), describe(point), doubleClick() and
	// reset(); and for the keys time(), moveTo(time), and perhaps step(direction).
	listen(actions) {
		const canvas = this.canvas;
		canvas.onpointerdown = (event) => event.button || this.drag(event, actions);
		canvas.onpointermove = (event) =>
			showTip(event, event.buttons ? [] : actions.describe(this.locate(event)));
		canvas.onpointerleave = (event) => showTip(event, []);
		canvas.onclick = (event) => event.detail === 1 && this.clicked && actions.pick(this.clicked);
		canvas.ondblclick = actions.doubleClick;
		canvas.onkeydown = (event) => this.press(event, actions);
		canvas.onwheel = (event) => {
			if (!event.ctrlKey && !event.metaKey)
				return;
			event.preventDefault();
			const { time, value } = this.locate(event), factor = 1.002 ** event.deltaY;
			actions.zoom(scaleAbout(this.times, time, factor), scaleAbout(this.values, value, factor), "wheel");
		};
	}

	press(event, actions) {
		const [from, to] = this.times, time = Math.min(Math.max(actions.time() ?? to, from), to);
		const zoom = (times) => actions.zoom(times, this.values, "keys");
		const move = (direction) => (event.shiftKey ?
			zoom(this.times.map((end) => end + direction * KEY_PAN * (to - from))) :
			actions.moveTo(Math.min(Math.max(time + direction * KEY_STEP * (to - from), from), to)));
		const act = {
			ArrowLeft: () => move(-1),
			ArrowRight: () => move(1),
			ArrowUp: actions.step && (() => actions.step(1)),
			ArrowDown: actions.step && (() => actions.step(-1)),
			"+": () => zoom(scaleAbout(this.times, time, 0.5)),
			"-": () => zoom(scaleAbout(this.times, time, 2)),
			0: () => actions.reset(),
		}[event.key];
		if (!act || event.ctrlKey || event.metaKey || event.altKey)
			return;
		event.preventDefault();
		act();
	}

	drag(down, actions) {
		const from = this.locate(down), { times, values } = this;
		const box = byId("selection"), dragging = new AbortController();
		const on = (type, listener) => addEventListener(type, listener, { signal: dragging.signal });
		const finish = () => {
			dragging.abort();
			box.hidden = true;
		};
		on("pointercancel", finish);
		on("pointermove", (event) => {
			const dx = event.clientX - down.clientX, dy = event.clientY - down.clientY;
			if (down.shiftKey) {
				actions.zoom(times.map((end) => end - dx * from.timeStep),
					values.map((end) => end + dy * from.valueStep), "pan");
				return;
			}
			box.hidden = false;
			box.style.cssText = `left:${down.clientX + Math.min(dx, 0)}px;width:${Math.abs(dx)}px;` +
				`top:${down.clientY + Math.min(dy, 0)}px;height:${Math.abs(dy)}px`;
		});
		on("pointerup", (event) => {
			finish();
			const to = this.locate(event), ordered = (a, b) => [Math.min(a, b), Math.max(a, b)];
			const isWide = Math.abs(event.clientX - down.clientX) > DRAG_PIXELS;
			const isTall = Math.abs(event.clientY - down.clientY) > DRAG_PIXELS;
			this.clicked = isWide || isTall ? null : from;
			if (!this.clicked && !down.shiftKey)
				actions.zoom(isWide ? ordered(from.time, to.time) : times,
					isTall ? ordered(from.value, to.value) : values);
		});
	}
}
