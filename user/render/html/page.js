// Holds what the reader has chosen, and keeps the panels in step with it.

const trace = loadTrace();
const usagePlot = new Plot(byId("usage")), mapPlot = new Plot(byId("map"));
const NEVER_FREED = { name: "end", time: null };
const ADDRESS_MARGIN = 0.05;

// A view never changes. Each choice makes a new one, and the earlier ones are the way back.
let view = {};
const earlierViews = [];
// What follows from the view, and is slow to work out again.
let curves, marks, flame;

function drawPlots() {
	drawUsage(usagePlot, view, curves, marks);
	byId("in-view").textContent = `${plural(drawMap(mapPlot, view, marks), "block")} in view`;
	byId("reset").disabled = `${view.times},${view.addresses}` === `${trace.times},${addressesOf(view)}`;
}

function showPool() {
	const { pool, suspect, isAlone } = view;
	marks = trace.marks.filter((mark) => mark.device < 0 || mark.device === pool.device);
	curves = chooseCurves(trace, view);
	for (const other of trace.places)
		other.button.ariaPressed = other === pool;
	byId("usage-title").textContent = `${formatDevice(pool.device)}: ${isAlone ? suspectTitle(suspect) : "usage"}`;
	byId("only").hidden = !suspect;
	byId("only").ariaPressed = isAlone;
	byId("usage-legend").replaceChildren(...curves.map(({ colour, name }) => legendEntry(colour, name)));
	byId("map-legend").replaceChildren(...BLOCK_LOOKS.slice(0, suspect ? undefined : MARKED)
		.map((look) => legendEntry(`rgb(${look.rgb})`, look.name)));
	showFigures(pool, marks);
	listUnfreed(trace, view, pinFromList);
}

function showMoment() {
	const { moment, grouping } = view;
	flame = buildFlame(trace, view);
	byId("grouping").value = grouping;
	byId("moment").textContent = grouping === "holder" ? "Held at the last inspection" :
		moment.time === null ? "Never freed" : `Live at ${formatTime(moment.time)}`;
	byId("held").textContent = formatAmount(flame.bytes, flame.blocks);
	byId("at-peak").ariaPressed = grouping !== "holder" && moment.name === "peak";
	byId("at-end").ariaPressed = grouping !== "holder" && moment.name === "end";
}

function showFlame() {
	const found = findFrames(flame, view.search), focus = flame.descend(view.frameKeys);
	const index = found.findIndex(({ keys }) => `${keys}` === `${focus.keys}`);
	if (searchText() !== view.search)
		byId("search").value = view.search;
	byId("matches").textContent = !view.search ? "" : !found.length ? "No match" :
		`${index < 0 ? "" : `${index + 1} of `}${formatCount(found.length)} found`;
	drawFlame(flame, focus, view.search, (frameKeys) => choose({ frameKeys }));
}

function show(next) {
	const last = view, differs = (...keys) => keys.some((key) => next[key] !== last[key]);
	const hasNewBlocks = differs("pool", "suspect", "isAlone");
	view = next;
	byId("back").disabled = !earlierViews.length;
	showChosen(trace.suspects, view.suspect);
	if (hasNewBlocks)
		showPool();
	if (hasNewBlocks || differs("moment", "grouping"))
		showMoment();
	if (hasNewBlocks || differs("moment", "grouping", "frameKeys", "search"))
		showFlame();
	if (hasNewBlocks || differs("moment", "times", "addresses", "block"))
		drawPlots();
	showPinned(trace, view);
}

// Steps of one `gesture`, such as turns of the wheel, are undone together.
function choose(changes, gesture = null) {
	if (!gesture || gesture !== view.gesture)
		earlierViews.push(view);
	show({ ...view, ...changes, gesture });
}

function goBack() {
	if (earlierViews.length)
		show({ ...earlierViews.pop(), gesture: null });
}

function addressesOf({ pool, suspect, isAlone }) {
	const all = [0, Math.max(pool.height, 1)], own = isAlone && pool.rangeOf(suspect.origins);
	const margin = own && (own[1] - own[0]) * ADDRESS_MARGIN;
	return own ? fitRange([own[0] - margin, own[1] + margin], all) : all;
}

// The changes that bring other blocks into view.
function lookingAt(pool, suspect, isAlone) {
	const blocks = { pool, suspect, isAlone };
	return { ...blocks, addresses: addressesOf(blocks), block: -1, frameKeys: [] };
}

function lookingAtSuspect(suspect) {
	const grouping = !suspect.origins.size && suspect.heldBy ? "holder" :
		suspect.owner && !suspect.stack.path.length ? "owner" : "folded";
	return { ...lookingAt(suspect.pool, suspect, true), times: trace.times, moment: NEVER_FREED, grouping };
}

// The moment stays, though it is no longer a peak.
function choosePool(pool) {
	const moment = view.moment.name === "peak" && pool !== view.pool ? { time: view.moment.time } : view.moment;
	choose({ ...lookingAt(pool, view.suspect, false), moment, grouping: pool.count ? view.grouping : "holder" });
}

function chooseMoment(moment, changes = {}, gesture = null) {
	choose({ moment, grouping: view.grouping === "holder" && view.pool.count ? "folded" : view.grouping, ...changes }, gesture);
}

function pinFromList(block) {
	choose({ block });
	byId("pinned").scrollIntoView({ block: "center" });
}

const searchText = () => byId("search").value.toLowerCase();

// Goes to the first match, or to the one after the present. What the suspect hides is searched too.
function search(isNext) {
	const text = searchText();
	if (text && view.isAlone && !findFrames(flame, text).length)
		choose({ ...lookingAt(view.pool, view.suspect, false), search: text }, "search");
	const found = findFrames(flame, text);
	const index = isNext ? found.findIndex(({ keys }) => `${keys}` === `${view.frameKeys}`) + 1 : 0;
	choose({ search: text, frameKeys: found[index % found.length]?.keys ?? [] }, "search");
}

function listenToPlots() {
	let beforeClick;
	const pick = (time, changes, gesture) => {
		beforeClick = { moment: view.moment, block: view.block, grouping: view.grouping };
		chooseMoment({ time }, changes, gesture);
	};
	const zoom = (times, addresses, gesture) => choose({ times: fitRange(times, trace.times),
		addresses: fitRange(addresses, [0, Math.max(view.pool.height, 1)]) }, gesture);
	const reset = (changes) => choose({ times: trace.times, addresses: addressesOf(view), ...changes });
	const shared = {
		reset,
		time: () => view.moment.time,
		moveTo: (time) => pick(time, {}, "keys"),
		// Its first click has chosen a moment, which the reader did not mean.
		doubleClick: () => {
			goBack();
			reset(beforeClick);
		},
	};
	usagePlot.listen({ ...shared, pick: ({ time }) => pick(time),
		zoom: (times, _, gesture) => zoom(times, view.addresses, gesture),
		describe: (point) => describeUsage(curves, marks, point) });
	mapPlot.listen({ ...shared, zoom, pick: (point) => pick(point.time, { block: blockAt(view.pool, point) }),
		describe: (point) => describeBlock(trace, view.pool, blockAt(view.pool, point)),
		step: (direction) => choose({ block: nextBlock(view, direction) }, "keys") });
	byId("reset").onclick = () => reset();
	addEventListener("resize", drawPlots);
}

function listen() {
	byId("back").onclick = goBack;
	addEventListener("keydown", (event) => event.key === "Escape" && (event.preventDefault(), goBack()));
	byId("only").onclick = () => choose(lookingAt(view.isAlone ? view.pool : view.suspect.pool, view.suspect, !view.isAlone));
	byId("at-peak").onclick = () => view.pool.count && chooseMoment(view.pool.peakMoment());
	byId("at-end").onclick = () => chooseMoment(NEVER_FREED);
	byId("grouping").onchange = () => choose({ grouping: byId("grouping").value, frameKeys: [] });
	byId("search").oninput = () => search(false);
	byId("search").onkeydown = (event) => event.key === "Enter" && search(true);
	byId("flame-box").onkeydown = (event) => {
		const node = neighbourFrame(flame.descend(view.frameKeys), event.key);
		if (event.key.startsWith("Arrow"))
			event.preventDefault();
		if (node)
			choose({ frameKeys: node.keys }, "frames");
	};
	byId("unfreed-panel").ontoggle = () => listUnfreed(trace, view, pinFromList);
	copyOnClick(byId("copy-stack"), () => byId("pinned").textContent);
	listenToPlots();
}

function useTheme(isDark) {
	document.documentElement.dataset.theme = isDark ? "dark" : "light";
	byId("theme").textContent = isDark ? "Light" : "Dark";
	byId("theme").onclick = () => useTheme(!isDark);
	if (view.pool)
		drawPlots();
}

function firstView() {
	const largest = trace.places.reduce((most, pool) => (pool.peak > most.peak ? pool : most));
	const isAlarming = ["leak", "fragmentation"].includes(trace.suspects[0]?.verdict);
	const opening = isAlarming ? lookingAtSuspect(trace.suspects[0]) :
		{ ...lookingAt(largest, null, false), times: trace.times,
			moment: largest.count ? largest.peakMoment() : NEVER_FREED,
			grouping: largest.count ? "folded" : "holder" };
	return { ...opening, search: "" };
}

useTheme(matchMedia("(prefers-color-scheme: dark)").matches);
showAnswer(trace);
copyOnClick(byId("copy-answer"), () => answerText(trace, view.suspect));
listSuspects(trace.suspects, (suspect) => choose(lookingAtSuspect(suspect)));
if (trace.places.length) {
	listPools(trace, choosePool);
	listen();
	show(firstView());
} else {
	for (const panel of document.querySelectorAll(".of-pool, #back"))
		panel.hidden = true;
}
