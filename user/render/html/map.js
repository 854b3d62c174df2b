// Blocks by address and time.

const MARKED = 3;
const BLOCK_LOOKS = [
	{ name: "freed", rgb: [122, 158, 226] },
	{ name: "never freed", rgb: [240, 170, 72] },
	{ name: "unknown", rgb: [160, 166, 178] },
	{ name: "chosen suspect", rgb: [214, 52, 68] },
];
const OUTLINED_PIXELS = 5, MOST_OUTLINES = 10000;

// Calls visit(i, left, right, top, bottom) for each block in view, in whole pixels, at least one.
function eachBlockInView(pool, times, values, width, height, visit) {
	const [from, to] = times, [low, high] = values;
	const xScale = width / (to - from), yScale = height / (high - low);
	for (let i = 0; i < pool.count && pool.start[i] <= to; i++) {
		const y = pool.y[i], ceiling = y + pool.size[i];
		if (pool.end[i] < from || y >= high || ceiling < low)
			continue;
		const left = Math.min(Math.max((pool.start[i] - from) * xScale, 0), width - 1) | 0;
		const right = Math.min((pool.end[i] - from) * xScale, width) | 0;
		const top = Math.min(Math.max((high - ceiling) * yScale, 0), height - 1) | 0;
		const bottom = Math.min((high - y) * yScale, height) | 0;
		visit(i, left, Math.max(right, left + 1), top, Math.max(bottom, top + 1));
	}
}

// A block adds only its four corners to a layer, and one running sum then fills them all in, so
// the cost is blocks plus pixels, not their product. Where blocks share a pixel, the last layer wins.
function paintLayers(layers, width, height) {
	const image = new ImageData(width, height), stride = width + 1;
	layers.forEach((corners, look) => {
		const [red, green, blue] = BLOCK_LOOKS[look].rgb, above = new Int32Array(width);
		for (let y = 0, at = 0; y < height; y++) {
			for (let x = 0, run = 0; x < width; x++, at += 4) {
				run += corners[y * stride + x];
				above[x] += run;
				if (above[x]) {
					image.data[at] = red;
					image.data[at + 1] = green;
					image.data[at + 2] = blue;
					image.data[at + 3] = 255;
				}
			}
		}
	});
	return image;
}

// Returns the number of blocks in view.
function drawMap(plot, view, marks) {
	const pool = view.pool, ratio = devicePixelRatio;
	plot.begin(view.times, view.addresses);
	const width = Math.round(plot.width * ratio), height = Math.round(plot.height * ratio);
	const stride = width + 1, outlines = new Path2D();
	const layers = BLOCK_LOOKS.map(() => new Int32Array(stride * (height + 1)));
	let count = 0, outlined = 0, pinned = null;
	eachBlockInView(pool, view.times, view.addresses, width, height, (i, left, right, top, bottom) => {
		const isMarked = pool.state[i] === LIVE && view.suspect?.origins.has(pool.origin[i]);
		const corners = layers[isMarked ? MARKED : pool.state[i]];
		corners[top * stride + left]++;
		corners[top * stride + right]--;
		corners[bottom * stride + left]--;
		corners[bottom * stride + right]++;
		if (Math.min(right - left, bottom - top) >= OUTLINED_PIXELS * ratio &&
			outlined++ < MOST_OUTLINES)
			outlines.rect((left + 0.5) / ratio, (top + 0.5) / ratio, (right - left) / ratio,
				(bottom - top) / ratio);
		if (i === view.block)
			pinned = [left - 1, top - 1, right - left + 2, bottom - top + 2].map((pixels) => pixels / ratio);
		count += pool.weight(i);
	});
	plot.context.putImageData(paintLayers(layers, width, height), MARGIN.left * ratio,
		MARGIN.top * ratio);
	Object.assign(plot.context, { strokeStyle: themeColour("panel"), lineWidth: 1 / ratio });
	plot.context.stroke(outlines);
	Object.assign(plot.context, { strokeStyle: themeColour("ink"), lineWidth: 2 });
	if (pinned)
		plot.context.strokeRect(...pinned);
	for (let i = 0; i <= 4 && pool.count; i++) {
		const y = view.addresses[0] + (view.addresses[1] - view.addresses[0]) * i / 4;
		plot.valueLabel(y, pool.addressAt(y));
	}
	plot.timeAxis();
	plot.marks(marks.filter((mark) => mark.kind !== "step"));
	plot.cursor(view.moment.time);
	return count;
}

// The block under the pointer, or else the nearest within two pixels, or else -1.
function blockAt(pool, { time, value, timeStep, valueStep }) {
	let nearest = -1, least = 2;
	for (let i = 0; i < pool.count && pool.start[i] <= time + 2 * timeStep; i++) {
		const distance = Math.max((pool.start[i] - time) / timeStep, (time - pool.end[i]) / timeStep,
			(pool.y[i] - value) / valueStep, (value - pool.y[i] - pool.size[i]) / valueStep);
		if (distance < least)
			[nearest, least] = [i, distance];
	}
	return nearest;
}

// Among the blocks that are live at the moment, the next above or below the pinned one.
function nextBlock(view, direction) {
	const { pool, block } = view, isLive = pool.liveAt(view.moment);
	const beyond = (a, b) => direction * (pool.y[a] - pool.y[b] || a - b) > 0;
	let next = -1;
	for (let i = 0; i < pool.count; i++)
		if (isLive(i) && isShown(view, pool.origin[i]) && (block < 0 || beyond(i, block)) &&
			(next < 0 || beyond(next, i)))
			next = i;
	return next < 0 ? block : next;
}
