// Bytes in use over time: the traced blocks, and beside them the figures that were read.

const CURVE_COLOURS = ["#3f74e8", "#13a377", "#9a63dc", "#d9760b", "#12a0c2", "#cf55a8", "#8a9a2a"];
const MOST_LEVELS = 6;
// How far above a suspect's own curves the chart reaches for those beside them.
const ASIDE_ROOM = 1.5;

// For each pixel column, the lowest, highest and last level, so that no spike falls between two.
// A level is NaN until it is known.
function envelope(curve, [from, to], columns) {
	let i = partition(curve.changes, (change) => curve.times[change] < from);
	let level = curve.levels[i - 1] ?? curve.before;
	return Array.from({ length: columns }, (_, column) => {
		const end = column === columns - 1 ? to : from + (to - from) * (column + 1) / columns;
		let low = level, high = level;
		for (; i < curve.changes && curve.times[i] <= end; i++) {
			level = curve.levels[i];
			low = level >= low ? low : level;
			high = level <= high ? high : level;
		}
		return { low, high, last: level };
	});
}

function drawCurve(context, columns, y, { colour, isFilled, isRead }) {
	const line = new Path2D(), area = new Path2D(`M0 ${y(0)}`);
	columns.forEach(({ low, high, last }, x) => {
		for (const level of [low, high, last])
			line.lineTo(x + 0.5, y(level));
		area.lineTo(x + 0.5, y(high));
	});
	area.lineTo(columns.length, y(0));
	Object.assign(context, { strokeStyle: colour, fillStyle: `${colour}22`, lineJoin: "round",
		lineWidth: 1.25 });
	context.setLineDash(isRead ? [5, 3] : []);
	if (isFilled)
		context.fill(area);
	context.stroke(line);
}

function drawSparkline(canvas, pool, times) {
	const y = (level) => 1 + (canvas.clientHeight - 2) * (1 - level / Math.max(pool.peak, 1));
	drawCurve(freshContext(canvas), envelope(pool, times, canvas.clientWidth), y,
		{ colour: CURVE_COLOURS[0], isFilled: true });
}

// Totals and reserves of the device, the suspect's process first and then those that grew most.
function levelsOf(trace, { pool, suspect }) {
	const isSuspects = (row) => row.pid === suspect?.pids[0];
	const rows = [...trace.totals, ...trace.reserves].filter((row) => row.device === pool.device)
		.sort((a, b) => isSuspects(b) - isSuspects(a) || b.curve.growth() - a.curve.growth());
	return rows.slice(0, MOST_LEVELS).map(({ type, pid, curve }) => ({ curve, isRead: true,
		name: (type ? `${visible(type)} reserved` : pool.device === HOST ? "RSS" : "driver total") +
			(trace.processes > 1 ? `, pid ${pid}` : "") }));
}

// Each has a curve, a name and a colour. A suspect that stands alone sets the scale, and the totals
// are then drawn as their growth.
function chooseCurves(trace, view) {
	const { pool, suspect } = view;
	const alone = !view.isAlone ? [] : [
		suspect.origins.size && { curve: pool.curveOf(suspect.origins), name: "Its traced blocks", isFilled: true },
		suspect.curve.changes && { curve: suspect.curve, name: "Its holder, as inspected", isRead: true },
	].filter(Boolean);
	const pools = trace.pools.filter((other) => other.device === pool.device)
		.map((other) => ({ curve: other, name: other.type, isFilled: other === pool }));
	const asGrowth = (level) =>
		({ ...level, curve: level.curve.fromZero(), name: `Growth of ${level.name}`, isAside: true });
	const levels = levelsOf(trace, view);
	return (alone.length ? [...alone, ...levels.map(asGrowth)] : [...pools, ...levels])
		.map((each, i) => ({ ...each, colour: CURVE_COLOURS[i % CURVE_COLOURS.length] }));
}

function drawUsage(plot, view, curves, marks) {
	const columns = plot.canvas.clientWidth - MARGIN.left - MARGIN.right;
	const envelopes = curves.map(({ curve }) => envelope(curve, view.times, columns));
	const highest = (some) => some.flat().reduce((most, { high }) => (high > most ? high : most), 4);
	const top = Math.min(highest(envelopes), ASIDE_ROOM * highest(envelopes.filter((_, i) => !curves[i].isAside)));
	const step = 2 ** Math.ceil(Math.log2(top / 5));
	plot.begin(view.times, [0, top * 1.06]);
	for (let level = 0; level <= plot.values[1]; level += step) {
		plot.horizontal(level, themeColour("rule"));
		plot.valueLabel(level, formatBytes(level).replace(".00", ""));
	}
	plot.timeAxis();
	plot.marks(marks);
	plot.clip();
	curves.forEach((each, i) => drawCurve(plot.context, envelopes[i], (level) => plot.y(level), each));
	plot.cursor(view.moment.time);
}

function describeUsage(curves, marks, { time, timeStep }) {
	const near = marks.filter((mark) => Math.abs(mark.time - time) <= 3 * timeStep);
	return [
		formatTime(time, timeStep),
		...curves.filter(({ curve }) => curve.levelAt(time) >= 0)
			.map(({ curve, name }) => `${name}: ${formatBytes(curve.levelAt(time))}`),
		...near.slice(0, 4).map((mark) => mark.text),
	];
}
