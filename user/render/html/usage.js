// Bytes in use over time.

const POOL_COLOURS = ["#2f62d6", "#13936b", "#8a4fd1", "#d9760b", "#0f8fae", "#c2459a", "#6b7a1f"];

// For each pixel column, the lowest, highest and last level, so that no spike falls between two.
function envelope(pool, [from, to], columns) {
	let i = partition(pool.changes, (change) => pool.times[change] < from);
	let level = pool.levels[i - 1] ?? 0;
	return Array.from({ length: columns }, (_, column) => {
		const end = column === columns - 1 ? to : from + (to - from) * (column + 1) / columns;
		let low = level, high = level;
		for (; i < pool.changes && pool.times[i] <= end; i++) {
			level = pool.levels[i];
			low = Math.min(low, level);
			high = Math.max(high, level);
		}
		return { low, high, last: level };
	});
}

function drawCurve(context, columns, y, colour, isFilled) {
	const line = new Path2D(), area = new Path2D(`M0 ${y(0)}`);
	columns.forEach(({ low, high, last }, x) => {
		for (const level of [low, high, last])
			line.lineTo(x + 0.5, y(level));
		area.lineTo(x + 0.5, y(high));
	});
	area.lineTo(columns.length, y(0));
	Object.assign(context, { strokeStyle: colour, fillStyle: `${colour}22`, lineJoin: "round",
		lineWidth: 1.25 });
	if (isFilled)
		context.fill(area);
	context.stroke(line);
}

function drawSparkline(canvas, pool, duration) {
	const y = (level) => 1 + (canvas.clientHeight - 2) * (1 - level / Math.max(pool.peak, 1));
	drawCurve(freshContext(canvas), envelope(pool, [0, duration], canvas.clientWidth), y,
		pool.colour, true);
}

function drawUsage(plot, view) {
	const columns = plot.canvas.clientWidth - MARGIN.left - MARGIN.right;
	const curves = view.neighbours.map((pool) => envelope(pool, view.times, columns));
	const top = curves.flat().reduce((most, { high }) => Math.max(most, high), 4);
	const step = 2 ** Math.ceil(Math.log2(top / 5));
	plot.begin(view.times, [0, top * 1.06]);
	for (let level = 0; level <= plot.values[1]; level += step) {
		plot.horizontal(level, RULE);
		plot.valueLabel(level, formatBytes(level).replace(".00", ""));
	}
	plot.timeAxis();
	plot.marks(view.marks);
	view.neighbours.forEach((pool, i) => drawCurve(plot.context, curves[i],
		(level) => plot.y(level), pool.colour, pool === view.pool));
	plot.cursor(view.moment.time);
}

function describeUsage(view, { time, timeStep }) {
	const near = view.marks.filter((mark) => Math.abs(mark.time - time) <= 3 * timeStep);
	return [
		formatTime(time, timeStep),
		...view.neighbours.map((pool) => `${pool.type}: ${formatBytes(pool.levelAt(time))}`),
		...near.slice(0, 4).map((mark) => mark.text),
	];
}
