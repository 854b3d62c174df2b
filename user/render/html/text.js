// Numbers into words, and words into the page. Names come from the traced program, so they enter
// the page only as text nodes.

const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
	const node = document.createElement(tag);
	node.className = className;
	node.append(...children);
	return node;
}

// Control characters and bidirectional overrides could hide or reorder the text around them.
function visible(text) {
	return text.replace(/[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu,
		(c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

function formatBytes(bytes) {
	let unit = 0;
	for (; bytes >= 1024 && unit < BYTE_UNITS.length - 1; unit++)
		bytes /= 1024;
	return `${bytes.toFixed(unit ? 2 : 0)} ${BYTE_UNITS[unit]}`;
}

const formatCount = (count) => Math.round(count).toLocaleString("en-US");
const plural = (count, noun) => `${formatCount(count)} ${noun}${Math.round(count) === 1 ? "" : "s"}`;
const formatChange = (bytes) => `${bytes < 0 ? "−" : "+"}${formatBytes(Math.abs(bytes))}`;
const formatFrame = ({ name, where }) => `${name}  ${where}`.trim();
const shortWhere = (frame) => frame.where.split("/").pop();
const formatAmount = (bytes, blocks) => `${formatBytes(bytes)} in ${plural(blocks, "block")}`;
const HOST = -1, UNKNOWN_DEVICE = -2;
const formatDevice = (device) =>
	({ [HOST]: "Host", [UNKNOWN_DEVICE]: "Unknown device" })[device] ?? `Device ${device}`;

// Has enough decimals to tell apart times that are `step` nanoseconds from each other.
function formatTime(ns, step = ns / 1000) {
	const [scale, unit] = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"]]
		.find(([size]) => Math.max(ns, step) >= size) ?? [1, "ns"];
	const decimals = Math.max(0, Math.ceil(Math.log10(scale / Math.max(step, 1)) - 1e-9));
	return `${(ns / scale).toFixed(decimals)} ${unit}`;
}

function legendEntry(colour, text) {
	const swatch = element("span", "swatch");
	swatch.style.background = colour;
	return element("span", "clip", swatch, text);
}

const themeColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

function showMoreButton(button, left, listMore) {
	button.hidden = !left;
	button.textContent = `Show more (${formatCount(left)} left)`;
	button.onclick = listMore;
}

// navigator.clipboard is missing from a page that is served over plain HTTP.
function copyOnClick(button, makeText) {
	button.onclick = () => {
		document.addEventListener("copy", (event) => {
			event.clipboardData.setData("text/plain", makeText());
			event.preventDefault();
			button.textContent = "Copied";
		}, { once: true });
		document.execCommand("copy");
	};
	button.onblur = () => (button.textContent = "Copy");
}

// Hides the tip if there are no lines.
function showTip(event, lines) {
	const tip = byId("tip");
	tip.hidden = !lines.length;
	tip.replaceChildren(...lines.map((line, i) => element(i ? "div" : "strong", "", line)));
	const left = Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20);
	const below = event.clientY + 18;
	const fits = below + tip.offsetHeight < innerHeight;
	tip.style.left = `${Math.max(left, 0)}px`;
	tip.style.top = `${fits ? below : Math.max(event.clientY - tip.offsetHeight - 10, 0)}px`;
}
