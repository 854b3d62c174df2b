// Unpacks what html.c and history.c wrote. Times are nanoseconds from the trace's start.

const FREED = 0, LIVE = 1, UNKNOWN = 2;

const plainFrame = (name) => ({ name, where: "", kind: "other" });

// The number of items at the front of `count` for which `holds` is true.
function partition(count, holds) {
	let low = 0;
	while (low < count) {
		const middle = (low + count) >>> 1;
		if (holds(middle))
			low = middle + 1;
		else
			count = middle;
	}
	return low;
}

// A quantity over time: `times` and `levels` hold it after each change, and `before` until the first.
class Curve {
	constructor(room, before = 0) {
		Object.assign(this, { times: new Float64Array(room), levels: new Float64Array(room), changes: 0, before });
	}

	// From readings, as time, bytes, time, bytes and so on.
	static read(words) {
		const curve = new Curve(words.length / 2, NaN);
		for (let at = 0; at < words.length; at += 2)
			curve.push(words[at], words[at + 1]);
		return curve;
	}

	push(time, level) {
		this.times[this.changes] = time;
		this.levels[this.changes++] = level;
	}

	changesUntil(time) {
		return partition(this.changes, (i) => this.times[i] <= time);
	}

	levelAt(time) {
		return this.levels[this.changesUntil(time) - 1] ?? this.before;
	}

	fromZero() {
		return Object.assign(new Curve(0), this, { levels: this.levels.map((level) => level - this.levels[0]) });
	}

	growth() {
		return this.levels[this.changes - 1] - this.levels[0];
	}
}

// One device and type. Blocks are columns, as a million objects would take seconds to make.
// A change is a block opening or closing.
class Pool extends Curve {
	constructor(packed, duration) {
		const count = packed.blocks;
		super(2 * count);
		Object.assign(this, {
			device: packed.device, type: visible(packed.type), count,
			segments: packed.segments, height: packed.height,
			start: new Float64Array(count), end: new Float64Array(count).fill(duration),
			size: new Float64Array(count), y: new Float64Array(count),
			origin: new Uint32Array(count), state: new Uint8Array(count),
			opened: new Uint32Array(count), closed: new Uint32Array(count).fill(2 * count),
			peak: packed.peak, peakChange: packed.peakChange,
			allocated: packed.allocated, neverFreed: packed.neverFreed, unknown: packed.unknown,
		});
		// In a sampled trace a block stands for more bytes than its size.
		this.bytes = packed.bytes ?? this.size;
		this.unpack(packed.changes, packed.unit);
	}

	unpack(words, unit) {
		let time = 0, level = 0, blocks = 0;
		for (let at = 0; at < words.length;) {
			time += words[at++];
			const word = words[at++];
			if (word < 0) {
				const i = blocks + word;
				this.end[i] = time;
				this.closed[i] = this.changes;
				level -= this.bytes[i];
			} else {
				const i = blocks++;
				this.start[i] = time;
				this.opened[i] = this.changes;
				this.size[i] = word * unit;
				this.y[i] = words[at++] * unit;
				this.origin[i] = Math.floor(words[at] / 3);
				this.state[i] = words[at++] % 3;
				level += this.bytes[i];
			}
			this.push(time, level);
		}
	}

	// How many blocks it stands for: one, unless it is a sample.
	weight(i) {
		return this.bytes[i] / this.size[i] || 1;
	}

	// It has `changes` as well as `time` because a peak may last less than one nanosecond.
	peakMoment() {
		return { name: "peak", pool: this, time: this.times[this.peakChange], changes: this.peakChange + 1 };
	}

	// The curve of the blocks from a set of origins.
	curveOf(origins) {
		const steps = new Float64Array(this.changes), curve = new Curve(this.changes);
		for (let i = 0; i < this.count; i++) {
			if (!origins.has(this.origin[i]))
				continue;
			steps[this.opened[i]] = this.bytes[i];
			if (this.closed[i] < this.changes)
				steps[this.closed[i]] = -this.bytes[i];
		}
		for (let i = 0, level = 0; i < this.changes; i++)
			if (steps[i])
				curve.push(this.times[i], level += steps[i]);
		return curve;
	}

	// The part of the map in which those blocks lie, or null if there are none.
	rangeOf(origins) {
		let low = Infinity, high = 0;
		for (let i = 0; i < this.count; i++) {
			if (origins.has(this.origin[i])) {
				low = Math.min(low, this.y[i]);
				high = Math.max(high, this.y[i] + this.size[i]);
			}
		}
		return low <= high ? [low, high] : null;
	}

	// Gives a test of whether a block is live at a moment, or never freed if that has no time.
	liveAt({ pool, time, changes }) {
		if (time === null)
			return (i) => this.state[i] === LIVE;
		const until = pool === this ? changes : this.changesUntil(time);
		return (i) => this.opened[i] < until && this.closed[i] >= until;
	}

	byOrigin(moment, originCount) {
		const isLive = this.liveAt(moment);
		const bytes = new Float64Array(originCount), blocks = new Float64Array(originCount);
		for (let i = 0; i < this.count; i++) {
			if (isLive(i)) {
				bytes[this.origin[i]] += this.bytes[i];
				blocks[this.origin[i]] += this.weight(i);
			}
		}
		return { bytes, blocks };
	}

	// The map leaves out unused address ranges, so `y` counts bytes within the used ones.
	addressAt(y) {
		const index = partition(this.segments.length, (i) => this.segments[i][0] <= y) - 1;
		const [bottom, base] = this.segments[Math.max(index, 0)];
		return `0x${(BigInt(base) + BigInt(Math.max(Math.floor(y - bottom), 0))).toString(16)}`;
	}
}

// Whether the blocks of an origin are in view. A suspect that stands alone hides all others.
const isShown = ({ suspect, isAlone }, origin) => !isAlone || !suspect.origins.size || suspect.origins.has(origin);

function loadMarks(marks) {
	return marks.map((mark) => {
		const [kind, label, detail] = {
			step: ["step", `step ${mark.number}`, "begins"],
			oom: ["oom", "OOM", `asking for ${formatBytes(mark.number)}`],
			failure: ["oom", "failed", `to allocate ${formatBytes(mark.number)}`],
			loss: ["loss", "lost", plural(mark.number, "record")],
		}[mark.kind];
		return { ...mark, kind, label, text: `${mark.pid ? `pid ${mark.pid}: ` : ""}${label} ${detail}` };
	});
}

function loadStacks(data) {
	const frames = data.frames.map(([name, file, line, isPython]) => ({
		name: visible(name), where: visible(file ?? "") + (line ? `:${line}` : ""),
		kind: isPython ? "python" : "native",
	}));
	// In a folded path, a negative number stands for a run of so many library frames.
	const frameOf = (i) => frames[i] ?? plainFrame(plural(-i, "library frame"));
	const stacks = [[[], [], [], [], []], ...data.stacks].map((lists) => {
		const [path, native, keyFrames, [caller], folded] = lists.map((list) => list.map(frameOf));
		return { path, native, keyFrames, caller, folded };
	});
	return { frames, stacks };
}

// A device of which there are only readings gets an empty pool, so that it can be chosen too.
function addPlaces(pools, rows, duration) {
	const none = { bytes: 0, blocks: 0 }, places = [...pools];
	for (const { device } of rows)
		if (!places.some((pool) => pool.device === device))
			places.push(new Pool({ device, type: "No traced blocks", blocks: 0, changes: [], height: 0, peak: 0,
				segments: [], allocated: none, neverFreed: none, unknown: none }, duration));
	return places;
}

function loadSuspect(suspect, { frames, stacks }, places) {
	const texts = ["what", "type", "heldBy", "owner", "evidence", "advice"]
		.map((key) => [key, suspect[key] && visible(suspect[key])]);
	const loaded = { ...suspect, ...Object.fromEntries(texts), stack: stacks[suspect.stack],
		caller: frames[suspect.caller], origins: new Set(suspect.origins), curve: Curve.read(suspect.course) };
	const onDevice = places.filter((pool) => pool.device === suspect.device);
	return { ...loaded, pool: onDevice.find((pool) => pool.type === loaded.type) ?? onDevice[0] };
}

function loadTrace() {
	const data = JSON.parse(byId("data").textContent);
	byId("data").remove();
	const times = [data.from, Math.max(data.to, data.from + 1)], tables = loadStacks(data);
	const pools = data.pools.map((packed) => new Pool(packed, times[1]));
	const places = addPlaces(pools, [...data.suspects, ...data.totals, ...data.holders], times[1]);
	const withCurve = (row) => ({ ...row, curve: Curve.read(row.course) });
	return {
		...data, times, pools, places, marks: loadMarks(data.marks), conclusion: visible(data.conclusion),
		totals: data.totals.map(withCurve), reserves: data.reserves.map(withCurve),
		holders: data.holders.map((row) => ({ ...row, path: visible(row.path), type: visible(row.type) })),
		origins: data.origins.map(([stack, owner, pid]) =>
			({ stack: tables.stacks[stack], owner: visible(owner ?? ""), pid })),
		suspects: data.suspects.map((suspect) => loadSuspect(suspect, tables, places)),
	};
}
