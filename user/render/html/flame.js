// A flame graph, root on top, of the blocks live at the chosen moment.

const ROW_PIXELS = 20;
const NARROWEST_SHARE = 0.002, NARROWEST_LABELLED = 0.025;

function flamePath(trace, origin, grouping) {
	const other = (name) => ({ name, where: "", kind: "other" });
	if (grouping === "owner")
		return (origin.owner || "(no owner)").split("@").map(other);
	const { path, native } = trace.stacks[origin.stack];
	const frames = grouping === "native" ? native :
		path.filter((frame) => grouping === "both" || frame.kind === grouping);
	return frames.length ? frames.toReversed() : [other("(no stack)")];
}

// Children are made only when a node is drawn: most of a large tree is too narrow to show.
class FlameNode {
	constructor(frame, parent) {
		Object.assign(this, { frame, parent, depth: parent ? parent.depth + 1 : 0, holders: [],
			bytes: 0, blocks: 0 });
	}

	add(holder) {
		this.holders.push(holder);
		this.bytes += holder.bytes;
		this.blocks += holder.blocks;
	}

	children() {
		const nodes = new Map();
		for (const holder of this.holders) {
			const frame = holder.path[this.depth];
			if (!frame)
				continue;
			// Python has many functions of one name, such as forward.
			const key = frame.kind === "python" ? `${frame.name}\n${frame.where}` : frame.name;
			if (!nodes.has(key))
				nodes.set(key, new FlameNode(frame, this));
			nodes.get(key).add(holder);
		}
		return [...nodes.values()].sort((a, b) => b.bytes - a.bytes);
	}
}

function buildFlame(trace, view, grouping) {
	const { bytes, blocks } = view.pool.holders(view.moment.changes, trace.origins.length);
	const root = new FlameNode({ name: view.pool.type, where: "", kind: "other" }, null);
	trace.origins.forEach((origin, i) => {
		if (blocks[i])
			root.add({ path: flamePath(trace, origin, grouping), bytes: bytes[i], blocks: blocks[i],
				isMarked: origin.stack === view.markedStack });
	});
	return root;
}

function flameCell(node, left, share, total) {
	const { name, where, kind } = node.frame, search = byId("search").value.toLowerCase();
	const label = kind === "python" ? `${name} (${where.split("/").pop()})` : name;
	const cell = element("div", kind, share < NARROWEST_LABELLED ? "" : label);
	cell.classList.toggle("marked", node.holders.every((holder) => holder.isMarked));
	cell.classList.toggle("found", search !== "" && `${name} ${where}`.toLowerCase().includes(search));
	cell.style.cssText = `left:${100 * left}%;width:${100 * share}%;top:${node.depth * ROW_PIXELS}px`;
	cell.onclick = () => drawFlame(node);
	cell.onpointermove = (event) => showTip(event, [name.slice(0, 600), where,
		`${formatAmount(node.bytes, node.blocks)}, ${(100 * node.bytes / total).toFixed(1)}%`]);
	cell.onpointerleave = (event) => showTip(event, []);
	return cell;
}

// `focus` and its callers take the whole width.
function drawFlame(focus) {
	const cells = document.createDocumentFragment(), callers = [];
	for (let node = focus.parent; node; node = node.parent)
		callers.unshift(node);
	const total = Math.max((callers[0] ?? focus).bytes, 1), pending = focus.blocks ? [[focus, 0]] : [];
	for (const node of callers)
		cells.append(flameCell(node, 0, 1, total));
	let rows = 1;
	for (let [node, left] of pending) {
		cells.append(flameCell(node, left, node === focus ? 1 : node.bytes / focus.bytes, total));
		rows = node.depth + 1;
		for (const child of node.children()) {
			if (child.bytes / focus.bytes >= NARROWEST_SHARE)
				pending.push([child, left]);
			left += child.bytes / focus.bytes;
		}
	}
	byId("flame").replaceChildren(cells);
	byId("flame").style.height = `${rows * ROW_PIXELS}px`;
	byId("search").oninput = () => drawFlame(focus);
}
