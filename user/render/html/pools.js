// The list of pools, and the figures of the chosen one.

function showFigures(pool, marks) {
	const figure = (name, value, note) => element("div", "", element("dt", "", name),
		element("dd", "", value), element("dd", "", note));
	const amount = (name, { bytes, blocks }) => figure(name, formatBytes(bytes), plural(blocks, "block"));
	// An OOM without a device does not say whether it was the host's.
	const device = pool.device === UNKNOWN_DEVICE ? HOST : pool.device;
	const ooms = marks.filter((mark) => mark.kind === "oom" && mark.device === device);
	const failures = ooms.reduce((sum, mark) => sum + 1 + mark.suppressed, 0);
	byId("figures").replaceChildren(
		figure(formatDevice(pool.device), pool.type, plural(pool.allocated.blocks, "block")),
		figure("Peak", formatBytes(pool.peak), pool.count ? `at ${formatTime(pool.peakMoment().time)}` : ""),
		amount("Never freed", pool.neverFreed),
		amount("Unknown fate", pool.unknown),
		figure("Failed allocations", formatCount(failures),
			ooms.length ? `first at ${formatTime(ooms[0].time)}` : "on this device"));
}

function listPools(trace, choose) {
	trace.places.forEach((pool, i) => {
		const sparkline = element("canvas", "");
		pool.button = element("button", "entry pool row", element("span", "clip", pool.type), sparkline,
			element("span", "size", pool.count ? formatBytes(pool.peak) : ""));
		pool.button.title = `Peak of ${formatCount(pool.peak)} bytes`;
		pool.button.onclick = () => choose(pool);
		if (pool.device !== trace.places[i - 1]?.device)
			byId("pools").append(element("h3", "", formatDevice(pool.device)));
		byId("pools").append(pool.button);
		drawSparkline(sparkline, pool, trace.times);
	});
}
