// A flame graph, root on top, of the blocks live at the chosen moment, or of what holds the memory.

const ROW_PIXELS = 20;
const NARROWEST_SHARE = 0.002, NARROWEST_LABELLED = 0.04;
const LINES_IN_TIP = 6;

// Python has many functions of one name, such as forward.
const frameKey = (frame) => (frame.kind === "native" ? frame.name : `${frame.name}\n${frame.where}`);

function flamePath({ stack, owner }, grouping) {
	if (grouping === "owner")
		return (owner || "(no owner)").split("@").map(plainFrame);
	const frames = grouping === "python" ? stack.path.filter((frame) => frame.kind === grouping) :
		{ folded: stack.folded, native: stack.native, both: stack.path }[grouping];
	return frames.length ? frames.toReversed() : [plainFrame("(no stack)")];
}

// Children are made only when they are needed: most of a large tree is too narrow to show.
class FlameNode {
	#children;

	constructor(frame, parent) {
		Object.assign(this, { frame, parent, keys: parent ? [...parent.keys, frameKey(frame)] : [],
			shares: [], bytes: 0, blocks: 0 });
	}

	add(share) {
		this.shares.push(share);
		this.bytes += share.bytes;
		this.blocks += share.blocks;
	}

	children() {
		if (this.#children)
			return this.#children;
		const nodes = new Map();
		for (const share of this.shares) {
			const frame = share.path[this.keys.length];
			if (!frame)
				continue;
			const key = frameKey(frame);
			if (!nodes.has(key))
				nodes.set(key, new FlameNode(frame, this));
			nodes.get(key).add(share);
		}
		return this.#children = [...nodes.values()].sort((a, b) => b.bytes - a.bytes);
	}

	// As far down along `keys` as this tree goes.
	descend(keys) {
		const child = this.children().find((each) => each.keys.at(-1) === keys[this.keys.length]);
		return child ? child.descend(keys) : this;
	}

	// A native function may call from several lines. Returns [where, bytes], largest first.
	lines() {
		const lines = new Map();
		for (const { path, bytes } of this.shares) {
			const where = path[this.keys.length - 1]?.where;
			if (where)
				lines.set(where, (lines.get(where) ?? 0) + bytes);
		}
		return [...lines].sort((a, b) => b[1] - a[1]);
	}
}

function buildHolderFlame(trace, view) {
	const root = new FlameNode(plainFrame(formatDevice(view.pool.device)), null);
	for (const holder of trace.holders) {
		const isMarked = holder.path === view.suspect?.heldBy && view.suspect.pids.includes(holder.pid);
		if (holder.device === view.pool.device && (isMarked || !view.isAlone || !view.suspect.heldBy))
			root.add({ ...holder, isMarked, path: [...holder.path.split("."), holder.type].map(plainFrame) });
	}
	return root;
}

function buildFlame(trace, view) {
	if (view.grouping === "holder")
		return buildHolderFlame(trace, view);
	const { bytes, blocks } = view.pool.byOrigin(view.moment, trace.origins.length);
	const root = new FlameNode(plainFrame(view.pool.type), null);
	trace.origins.forEach((origin, i) => {
		if (blocks[i] && isShown(view, i))
			root.add({ path: flamePath(origin, view.grouping), bytes: bytes[i], blocks: blocks[i],
				isMarked: view.suspect?.origins.has(i) });
	});
	return root;
}

const mentions = (frame, search) =>
	search !== "" && `${frame.name} ${frame.where}`.toLowerCase().includes(search);

// The keys of each outermost frame that mentions `search`, however narrow it is; largest first.
function findFrames(root, search) {
	const found = new Map();
	for (const { path, bytes } of root.shares) {
		const keys = path.slice(0, path.findIndex((frame) => mentions(frame, search)) + 1).map(frameKey);
		if (keys.length)
			found.set(keys.join(), { keys, bytes: bytes + (found.get(keys.join())?.bytes ?? 0) });
	}
	return [...found.values()].sort((a, b) => b.bytes - a.bytes);
}

// The frame that an arrow key leads to from `node`, if any.
function neighbourFrame(node, key) {
	const row = node.parent?.children() ?? [node], index = row.indexOf(node);
	return { ArrowUp: node.parent, ArrowDown: node.children()[0], ArrowLeft: row[index - 1],
		ArrowRight: row[index + 1] }[key];
}

function describeFrame(node, total) {
	const lines = node.lines(), more = lines.length - LINES_IN_TIP;
	return [
		node.frame.name.slice(0, 600),
		`${formatAmount(node.bytes, node.blocks)}, ${(100 * node.bytes / total).toFixed(1)}%`,
		...lines.slice(0, LINES_IN_TIP)
			.map(([where, bytes]) => (lines.length > 1 ? `${where}: ${formatBytes(bytes)}` : where)),
		...(more > 0 ? [`and ${plural(more, "more line")}`] : []),
	];
}

function flameCell(node, left, share, { total, search, widen }) {
	const frame = node.frame;
	const label = frame.kind === "python" ? `${frame.name} (${shortWhere(frame)})` : frame.name;
	const cell = element("div", frame.kind, share < NARROWEST_LABELLED ? "" : label);
	cell.classList.toggle("marked", node.shares.every((each) => each.isMarked));
	cell.classList.toggle("found", mentions(frame, search));
	cell.style.cssText = `left:${100 * left}%;width:${100 * share}%;top:${node.keys.length * ROW_PIXELS}px`;
	cell.onclick = () => widen(node.keys);
	cell.onpointermove = (event) => showTip(event, describeFrame(node, total));
	cell.onpointerleave = (event) => showTip(event, []);
	return cell;
}

// `focus` and its callers take the whole width.
function drawFlame(root, focus, search, widen) {
	const cells = document.createDocumentFragment(), pending = root.blocks ? [[focus, 0]] : [];
	const shared = { total: Math.max(root.bytes, 1), search, widen };
	for (let node = focus.parent; node; node = node.parent)
		cells.prepend(flameCell(node, 0, 1, shared));
	let rows = 1;
	for (let [node, left] of pending) {
		const cell = flameCell(node, left, node === focus ? 1 : node.bytes / focus.bytes, shared);
		cell.classList.toggle("widened", node === focus);
		cells.append(cell);
		rows = node.keys.length + 1;
		for (const child of node.children()) {
			if (child.bytes / focus.bytes >= NARROWEST_SHARE)
				pending.push([child, left]);
			left += child.bytes / focus.bytes;
		}
	}
	byId("flame").replaceChildren(cells);
	byId("flame").style.height = `${rows * ROW_PIXELS}px`;
	byId("flame-box").scrollTop = (focus.keys.length - 3) * ROW_PIXELS;
	byId("frame").textContent = focus.parent ? describeFrame(focus, shared.total).join(" · ") : "";
}
