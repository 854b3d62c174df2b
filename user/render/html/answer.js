// The conclusion, the suspects and the books. Every figure and verdict here comes from the report.

const SUSPECTS_AT_ONCE = 30;
const PARTS_SHOWN = 4;

const suspectTitle = (suspect) =>
	suspect.caller?.name ?? suspect.heldBy ?? suspect.owner ?? suspect.what ?? suspect.type;
const formatRate = (suspect) => (suspect.rate ? `${formatBytes(suspect.rate)}/s` : "");

function showVerdict(node, verdict) {
	node.textContent = node.dataset.verdict = verdict;
	return node;
}

function describeAmount(suspect) {
	return [
		suspect.blocks ? formatAmount(suspect.bytes, suspect.blocks) : formatBytes(suspect.bytes),
		suspect.errorBytes && `± ${formatBytes(suspect.errorBytes)}`,
		suspect.unknownBytes && `${formatBytes(suspect.unknownBytes)} more unknown`,
		suspect.rate && `${suspect.isGrowing ? "growing" : "grew"} by ${formatRate(suspect)}`,
	].filter(Boolean).join(", ");
}

const describePlace = (suspect) => [formatDevice(suspect.device), suspect.type ?? suspect.what,
	suspect.pids.length && `pid ${suspect.pids.join(", ")}`].filter(Boolean).join(", ");

// Each is [its name, its text, its class].
function suspectFacts(suspect) {
	return [
		["Allocated by", suspect.caller && formatFrame(suspect.caller), "name"],
		["Held by", suspect.heldBy, "name"],
		["Owner", suspect.owner, "name"],
		["Size", describeAmount(suspect), ""],
		["Where", describePlace(suspect), ""],
		[`Why ${suspect.verdict}`, suspect.evidence, ""],
		["Next", suspect.advice, ""],
	].filter(([, text]) => text);
}

function showChosen(suspects, suspect) {
	for (const other of suspects.filter((each) => each.button))
		other.button.ariaPressed = other === suspect;
	byId("chosen").replaceChildren(...(suspect ? suspectFacts(suspect) : []).flatMap(
		([name, text, className]) => [element("dt", "", name), element("dd", className, text)]));
}

function answerText(trace, suspect) {
	const facts = suspect ? suspectFacts(suspect).map(([name, text]) => `${name}: ${text}`) : [];
	return [trace.conclusion, ...facts, ...stackLines(suspect?.stack)].join("\n");
}

function suspectButton(suspect) {
	const where = [suspect.caller && shortWhere(suspect.caller), suspect.caller && suspect.heldBy,
		describePlace(suspect)];
	return element("button", "entry suspect",
		element("div", "row", showVerdict(element("span", "verdict"), suspect.verdict),
			element("strong", "clip", suspectTitle(suspect)), suspect.isGrowing ? formatRate(suspect) : "",
			element("span", "size", formatBytes(suspect.bytes))),
		element("p", "hint clip", where.filter(Boolean).join(" · ")));
}

function listSuspects(suspects, choose) {
	const unlisted = suspects.filter((suspect) => !suspect.button);
	for (const suspect of unlisted.splice(0, SUSPECTS_AT_ONCE)) {
		byId("suspects").append(suspect.button = suspectButton(suspect));
		suspect.button.onclick = () => choose(suspect);
	}
	showMoreButton(byId("more"), unlisted.length, () => listSuspects(suspects, choose));
	if (!suspects.length)
		byId("suspects").append(element("p", "hint", "None."));
}

function showBooks(totals) {
	const describe = ({ pid, device, first, change, explained, limit, parts }) => element("p", "",
		element("strong", "", `${formatDevice(device)}, pid ${pid}: ${formatChange(change)}`),
		` from ${formatBytes(first)}${limit ? ` of ${formatBytes(limit)}` : ""}`,
		element("div", "hint", [...parts.filter(([, bytes]) => bytes).slice(0, PARTS_SHOWN)
			.map(([name, bytes]) => `${visible(name)} ${formatChange(bytes)}`),
		...(change ? [`${Math.floor(100 * explained / change)}% explained`] : [])].join(", ")));
	byId("books").replaceChildren(...totals.toSorted((a, b) => b.change - a.change).map(describe));
	if (!totals.length)
		byId("books").append(element("p", "hint", "This trace has no totals."));
}

function showNotices(trace) {
	const notices = [
		trace.filter && `Filtered: only ${visible(trace.filter)}. Times count from the trace's start.`,
		trace.lost && `The trace lost ${plural(trace.lost, "record")}.` + (trace.hasDoubts ?
			" Blocks whose free may have been lost leave the curve at the loss, and count as unknown." : ""),
		trace.shortStacks &&
			`${plural(trace.shortStacks, "stack")} came short or not at all. Their blocks are counted.`,
		trace.isSampled &&
			"The trace is sampled. Bytes and counts of blocks are estimates; the map draws the samples.",
		trace.isCutShort &&
			"The trace is cut short: blocks shown as never freed were live where it ends.",
		!trace.pools.length && "This trace holds no blocks.",
	];
	byId("notices").append(...notices.filter(Boolean).map((text) => element("p", "notice", text)));
}

function showAnswer(trace) {
	const started = new Date(trace.startMs).toISOString().slice(0, 19).replace("T", " ");
	const source = !trace.processes ? "no process" :
		visible(`${trace.comm ?? "process"} (pid ${trace.pid})` +
			(trace.processes > 1 ? ` and ${formatCount(trace.processes - 1)} more` : "") +
			(trace.host ? ` on ${trace.host}` : ""));
	document.title = `${source} - memscope-bpf`;
	byId("source").textContent = source;
	byId("about").textContent = `${started} UTC, ${formatTime(trace.times[1] - trace.times[0])}`;
	showVerdict(byId("result"), trace.result);
	byId("conclusion").textContent = trace.conclusion;
	showNotices(trace);
	showBooks(trace.totals);
}
