// Holds what the reader has chosen, and keeps the panels in step with it.

const trace = loadTrace();
const usagePlot = new Plot(byId("usage")), mapPlot = new Plot(byId("map"));
// A moment has `changes` as well as `time` because a peak may last less than one nanosecond.
const view = { pool: null, neighbours: [], marks: [], times: [0, trace.duration], addresses: [0, 1],
	moment: null, markedStack: null };

const peakOf = (pool) =>
	({ name: "peak", time: pool.times[pool.peakChange], changes: pool.peakChange + 1 });
const SUSPECTS_AT_ONCE = 30;
const NEVER_FREED = { name: "end", time: null, changes: null };
const allAddresses = () => [0, Math.max(view.pool.height, 1)];

function drawPlots() {
	drawUsage(usagePlot, view);
	byId("in-view").textContent = `${plural(drawMap(mapPlot, view, trace.sites), "block")} in view`;
	byId("reset").disabled =
		`${view.times},${view.addresses}` === `0,${trace.duration},${allAddresses()}`;
}

function zoom(times, addresses) {
	view.times = fitRange(times, trace.duration);
	view.addresses = fitRange(addresses, allAddresses()[1]);
	drawPlots();
}

function chooseMoment(moment) {
	view.moment = moment;
	const root = buildFlame(trace, view, byId("grouping").value);
	byId("moment").textContent = moment.time === null ? "Never freed" :
		`Live at ${formatTime(moment.time)}`;
	byId("held").textContent = formatAmount(root.bytes, root.blocks);
	byId("at-peak").ariaPressed = moment.name === "peak";
	byId("at-end").ariaPressed = moment.name === "end";
	drawFlame(root);
	drawPlots();
}

function showFigures(pool) {
	const figure = (name, value, note) => element("div", "", element("dt", "", name),
		element("dd", "", value), element("dd", "", note));
	const amount = (name, { bytes, blocks }) => figure(name, formatBytes(bytes), plural(blocks, "block"));
	// An OOM without a device does not say whether it was the host's.
	const device = pool.device === UNKNOWN_DEVICE ? HOST : pool.device;
	const ooms = view.marks.filter((mark) => mark.kind === "oom" && mark.device === device);
	const failures = ooms.reduce((sum, mark) => sum + 1 + mark.suppressed, 0);
	byId("figures").replaceChildren(
		figure(formatDevice(pool.device), pool.type, plural(pool.count, "block")),
		figure("Peak", formatBytes(pool.peak), `at ${formatTime(peakOf(pool).time)}`),
		amount("Never freed", pool.totals[LIVE]),
		amount("Unknown fate", pool.totals[UNKNOWN]),
		figure("Failed allocations", formatCount(failures),
			ooms.length ? `first at ${formatTime(ooms[0].time)}` : "on this device"));
}

function stackList(stack) {
	return element("ol", "stack", ...[...stack.path].reverse().map((frame) => {
		const item = element("li", `clip ${frame.kind}`, frame.name, " ",
			element("span", "where", frame.where.split("/").pop()));
		item.title = `${frame.name}\n${frame.where}`;
		return item;
	}));
}

// `suspect` may be null.
function choosePool(pool, suspect) {
	view.pool = pool;
	view.neighbours = trace.pools.filter((other) => other.device === pool.device);
	view.marks = trace.marks.filter((mark) => mark.device < 0 || mark.device === pool.device);
	view.addresses = allAddresses();
	view.markedStack = suspect?.stack ?? null;
	for (const other of trace.pools)
		other.button.ariaPressed = other === pool;
	for (const other of trace.suspects.filter((each) => each.card))
		other.card.open = other === suspect;
	if (suspect?.card.children.length === 1)
		suspect.card.append(stackList(trace.stacks[suspect.stack]));
	byId("usage-legend").replaceChildren(
		...view.neighbours.map((other) => legendEntry(other.colour, other.type)));
	byId("map-legend").replaceChildren(...BLOCK_LOOKS.slice(0, suspect ? undefined : MARKED)
		.map((look) => legendEntry(`rgb(${look.rgb})`, look.name)));
	showFigures(pool);
	chooseMoment(suspect ? NEVER_FREED : peakOf(pool));
}

function listPools() {
	const types = [...new Set(trace.pools.map((pool) => pool.type))];
	trace.pools.forEach((pool, i) => {
		const sparkline = element("canvas", "");
		pool.colour = POOL_COLOURS[types.indexOf(pool.type) % POOL_COLOURS.length];
		pool.button = element("button", "pool row", element("span", "clip", pool.type), sparkline,
			element("span", "size", formatBytes(pool.peak)));
		pool.button.title = `Peak of ${formatCount(pool.peak)} bytes`;
		pool.button.onclick = () => choosePool(pool, null);
		if (pool.device !== trace.pools[i - 1]?.device)
			byId("pools").append(element("h3", "", formatDevice(pool.device)));
		byId("pools").append(pool.button);
		drawSparkline(sparkline, pool, trace.duration);
	});
}

function suspectCard(suspect) {
	const pool = suspect.pool, [title] = tellingFrames(trace.stacks[suspect.stack]);
	const blocks = suspect.blocks ? plural(suspect.blocks, "block") : "reserved and unused";
	const doubts = (suspect.errorBytes ? `, ± ${formatBytes(suspect.errorBytes)}` : "") +
		(suspect.unknownBytes ? `, ${formatBytes(suspect.unknownBytes)} more unknown` : "");
	const verdict = element("span", "verdict", suspect.verdict);
	verdict.dataset.verdict = suspect.verdict;
	const summary = element("summary", "",
		element("div", "row", verdict, element("strong", "clip", title?.name ?? pool.type),
			formatBytes(suspect.bytes)),
		element("p", "hint", `${formatDevice(pool.device)}, ${pool.type}, ${blocks}${doubts}`),
		element("p", "hint", suspect.evidence));
	const card = element("details", "", summary);
	summary.onclick = (event) => {
		event.preventDefault();
		choosePool(pool, card.open ? null : suspect);
	};
	return card;
}

function listSuspects() {
	const unlisted = trace.suspects.filter((suspect) => !suspect.card);
	for (const suspect of unlisted.splice(0, SUSPECTS_AT_ONCE))
		byId("suspects").append(suspect.card = suspectCard(suspect));
	byId("more").hidden = !unlisted.length;
	byId("more").textContent = `Show more (${formatCount(unlisted.length)} left)`;
	if (!trace.suspects.length)
		byId("suspects").append(element("p", "hint", "No stack kept growing."));
}

function showHeader() {
	const notice = (text) => byId("notices").append(element("p", "notice", text));
	const started = new Date(trace.startMs).toISOString().slice(0, 19).replace("T", " ");
	const source = !trace.processes ? "no process" :
		visible(`${trace.comm ?? "process"} (pid ${trace.pid})` +
			(trace.processes > 1 ? ` and ${formatCount(trace.processes - 1)} more` : "") +
			(trace.host ? ` on ${trace.host}` : ""));
	document.title = `${source} - memscope-bpf`;
	byId("source").textContent = source;
	byId("about").textContent = `${started} UTC, ${formatTime(trace.duration)}`;
	if (trace.lost)
		notice(`The trace lost ${plural(trace.lost, "record")}. Blocks whose free may have ` +
			"been lost leave the curve at the loss, and count as unknown.");
	if (trace.isSampled)
		notice("The trace is sampled. Totals in bytes are estimates; the map and the counts " +
			"of blocks show only the samples.");
	if (trace.isCutShort)
		notice("The trace is cut short: blocks shown as never freed were live where it ends.");
	if (!trace.pools.length)
		notice("This trace holds no blocks.");
}

function listen() {
	const actions = {
		pick: (time) => chooseMoment({ time, changes: view.pool.changesUntil(time) }),
		reset: () => zoom([0, trace.duration], allAddresses()),
	};
	usagePlot.listen({ ...actions, zoom: (times) => zoom(times, view.addresses),
		describe: (point) => describeUsage(view, point) });
	mapPlot.listen({ ...actions, zoom, describe: (point) => describeBlock(trace, view.pool, point) });
	byId("more").onclick = listSuspects;
	byId("reset").onclick = actions.reset;
	byId("at-peak").onclick = () => chooseMoment(peakOf(view.pool));
	byId("at-end").onclick = () => chooseMoment(NEVER_FREED);
	byId("grouping").onchange = () => chooseMoment(view.moment);
	addEventListener("resize", drawPlots);
}

showHeader();
if (trace.pools.length) {
	const leak = trace.suspects[0]?.verdict === "leak" ? trace.suspects[0] : null;
	const largest = trace.pools.reduce((most, pool) => (pool.peak > most.peak ? pool : most));
	byId("layout").hidden = false;
	listPools();
	listSuspects();
	listen();
	choosePool(leak?.pool ?? largest, leak);
}
