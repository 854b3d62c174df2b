// Single blocks in words: under the pointer, pinned, and in the list of those never freed.

const BLOCKS_AT_ONCE = 100;

function blockFacts(trace, pool, i) {
	const { owner, pid } = trace.origins[pool.origin[i]];
	const fate = [`freed after ${formatTime(pool.end[i] - pool.start[i])}`, "never freed",
		"its free may have been lost"][pool.state[i]];
	return [
		`${formatBytes(pool.size[i])} at ${pool.addressAt(pool.y[i])}`,
		`allocated at ${formatTime(pool.start[i])}, ${fate}`,
		`pid ${pid}${owner ? `, ${owner}` : ""}`,
	];
}

function describeBlock(trace, pool, i) {
	if (i < 0)
		return [];
	const { path, keyFrames } = trace.origins[pool.origin[i]].stack;
	const more = path.length - keyFrames.length;
	return [
		...blockFacts(trace, pool, i),
		...keyFrames.map((frame) => `${frame.name.slice(0, 120)} (${shortWhere(frame)})`),
		...(more > 0 ? [`and ${plural(more, "more frame")}; click to pin them all`] : []),
	];
}

const stackLines = (stack) => (!stack?.path.length ? [] :
	[...stack.keyFrames.map(formatFrame), "", "Every frame, innermost first:", ...stack.path.map(formatFrame)]);

// Without a pinned block, the panel has the suspect's stack.
function showPinned(trace, { pool, block, suspect }) {
	const stack = block < 0 ? suspect?.stack : trace.origins[pool.origin[block]].stack;
	const lines = [...(block < 0 ? [] : blockFacts(trace, pool, block)), ...stackLines(stack)];
	byId("pinned-title").textContent = block < 0 && lines.length ? "The suspect's stack" : "Pinned block";
	byId("pinned").textContent = lines.join("\n") || "Click a block to pin it here.";
	byId("copy-stack").disabled = !lines.length;
}

// It sorts every block, so it waits until the list is opened.
function listUnfreed(trace, view, pin) {
	const pool = view.pool, rest = [];
	byId("unfreed").replaceChildren();
	if (!byId("unfreed-panel").open)
		return;
	for (let i = 0; i < pool.count; i++)
		if (pool.state[i] === LIVE && isShown(view, pool.origin[i]))
			rest.push(i);
	rest.sort((a, b) => pool.size[b] - pool.size[a]);
	const row = (i) => {
		const { stack: { caller }, owner, pid } = trace.origins[pool.origin[i]];
		const button = element("button", "entry row", element("span", "size", formatBytes(pool.size[i])),
			element("span", "size", formatTime(pool.start[i])),
			element("span", "clip", caller ? `${caller.name} (${shortWhere(caller)})` : owner),
			element("span", "hint", `pid ${pid}, ${pool.addressAt(pool.y[i])}`));
		button.onclick = () => pin(i);
		return button;
	};
	const listMore = () => {
		byId("unfreed").append(...rest.splice(0, BLOCKS_AT_ONCE).map(row));
		showMoreButton(byId("more-unfreed"), rest.length, listMore);
	};
	listMore();
}
