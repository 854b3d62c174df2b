// Unpacks what analysis/html.c and history.c wrote. Times are nanoseconds into the trace.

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
			site: new Uint32Array(count), state: new Uint8Array(count),
			opened: new Uint32Array(count), closed: new Uint32Array(count).fill(2 * count),
			times: new Float64Array(2 * count), levels: new Float64Array(2 * count),
			changes: 0, peak: 0, peakChange: 0,
			totals: [FREED, LIVE, UNKNOWN].map(() => ({ bytes: 0, blocks: 0 })),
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
				this.site[i] = Math.floor(words[at] / 3);
				this.state[i] = words[at++] % 3;
				this.totals[this.state[i]].bytes += this.bytes[i];
				this.totals[this.state[i]].blocks++;
				level += this.bytes[i];
			}
			this.times[this.changes] = time;
			this.levels[this.changes] = level;
			if (level > this.peak) {
				this.peak = level;
				this.peakChange = this.changes;
			}
		}
	}

	changesUntil(time) {
		return partition(this.changes, (i) => this.times[i] <= time);
	}

	levelAt(time) {
		return this.levels[this.changesUntil(time) - 1] ?? 0;
	}

	// Bytes and blocks by site after so many changes, or of the blocks never freed if that is null.
	holders(changes, siteCount) {
		const bytes = new Float64Array(siteCount), blocks = new Uint32Array(siteCount);
		for (let i = 0; i < this.count; i++) {
			if (changes === null ? this.state[i] === LIVE :
				this.opened[i] < changes && this.closed[i] >= changes) {
				bytes[this.site[i]] += this.bytes[i];
				blocks[this.site[i]]++;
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

// The frames that tell one stack from another, innermost first: Python's, which a user wrote, or
// else the native ones from the allocator's caller on.
function tellingFrames(stack) {
	const plumbing = /[Mm]alloc|Alloc|alloc_|^(hal|drv|rt|aclrt|cu|cuda)[A-Z]|^operator new|\+0x/;
	const frames = [...stack.path].reverse();
	const python = frames.filter((frame) => frame.kind === "python");
	const caller = frames.findIndex((frame) => !plumbing.test(frame.name));
	return python.length ? python : frames.slice(Math.max(caller, 0));
}

// A trace with OOM records has one for the failures that matter, and each would show twice.
function loadMarks(marks) {
	const hasOoms = marks.some((mark) => mark.kind === "oom");
	return marks.filter((mark) => !hasOoms || mark.kind !== "failure").map((mark) => {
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
	const stacks = [{ path: [], native: [] }];
	for (const [id, path, native] of data.stacks)
		stacks[id] = { path: path.map((i) => frames[i]), native: native.map((i) => frames[i]) };
	// As unsigned numbers, the host's -1 sorts after every device.
	const pools = data.pools.map((packed) => new Pool(packed, duration))
		.sort((a, b) => (a.device >>> 0) - (b.device >>> 0) || b.peak - a.peak);
	const poolOf = ({ type, device }) =>
		pools.find((pool) => pool.type === visible(type) && pool.device === device);
	return {
		...data, duration, stacks, pools, marks: loadMarks(data.marks),
		sites: data.sites.map(([stack, owner, pid]) =>
			({ stack, owner: visible(owner ?? ""), pid })),
		suspects: data.suspects.map((suspect) => ({ ...suspect, pool: poolOf(suspect) }))
			.filter((suspect) => suspect.pool),
	};
}
