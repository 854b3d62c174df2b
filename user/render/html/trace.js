// Unpacks what html.c and history.c wrote. Times are nanoseconds into the trace.

const FREED = 0, LIVE = 1, UNKNOWN = 2;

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

// One device and type. Blocks are columns, as a million objects would take seconds to make.
// A change is a block opening or closing; `times` and `levels` hold the curve after each.
class Pool {
	constructor(packed, duration) {
		const count = packed.blocks;
		Object.assign(this, {
			device: packed.device, type: visible(packed.type), count,
			segments: packed.segments, height: packed.height,
			start: new Float64Array(count), end: new Float64Array(count).fill(duration),
			size: new Float64Array(count), y: new Float64Array(count),
			origin: new Uint32Array(count), state: new Uint8Array(count),
			opened: new Uint32Array(count), closed: new Uint32Array(count).fill(2 * count),
			times: new Float64Array(2 * count), levels: new Float64Array(2 * count),
			changes: 0, peak: packed.peak, peakChange: packed.peakChange,
			allocated: packed.allocated, neverFreed: packed.neverFreed, unknown: packed.unknown,
		});
		// In a sampled trace a block stands for more bytes than its size.
		this.bytes = packed.bytes ?? this.size;
		this.unpack(packed.changes, packed.unit);
	}

	unpack(words, unit) {
		let time = 0, level = 0, blocks = 0;
		for (let at = 0; at < words.length; this.changes++) {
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
			this.times[this.changes] = time;
			this.levels[this.changes] = level;
		}
	}

	changesUntil(time) {
		return partition(this.changes, (i) => this.times[i] <= time);
	}

	levelAt(time) {
		return this.levels[this.changesUntil(time) - 1] ?? 0;
	}

	// Bytes and blocks by origin after so many changes, or of the blocks never freed if that is null.
	holders(changes, originCount) {
		const bytes = new Float64Array(originCount), blocks = new Float64Array(originCount);
		for (let i = 0; i < this.count; i++) {
			if (changes === null ? this.state[i] === LIVE :
				this.opened[i] < changes && this.closed[i] >= changes) {
				bytes[this.origin[i]] += this.bytes[i];
				blocks[this.origin[i]] += this.bytes[i] / this.size[i] || 1;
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

function loadTrace() {
	const data = JSON.parse(byId("data").textContent);
	byId("data").remove();
	const duration = Math.max(data.duration, 1);
	const frames = data.frames.map(([name, file, line, isPython]) => ({
		name: visible(name), where: visible(file ?? "") + (line ? `:${line}` : ""),
		kind: isPython ? "python" : "native",
	}));
	const stacks = [[[], [], [], []], ...data.stacks].map((lists) => {
		const [path, native, keyFrames, [caller]] = lists.map((list) => list.map((i) => frames[i]));
		return { path, native, keyFrames, caller };
	});
	const pools = data.pools.map((packed) => new Pool(packed, duration));
	const poolOf = ({ type, device }) =>
		pools.find((pool) => pool.type === visible(type) && pool.device === device);
	return {
		...data, duration, stacks, pools, marks: loadMarks(data.marks),
		origins: data.origins.map(([stack, owner, pid]) =>
			({ stack, owner: visible(owner ?? ""), pid })),
		suspects: data.suspects.map((suspect) => ({ ...suspect, pool: poolOf(suspect) }))
			.filter((suspect) => suspect.pool),
	};
}
