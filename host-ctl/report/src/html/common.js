"use strict";
// Text only ever reaches the page as text nodes and attribute values.

const report = JSON.parse(document.getElementById("data").textContent);
const fleet = report.fleet;
const nodeByName = new Map(report.nodes.map((node) => [node.name, node]));
const rackOf = new Map(report.racks ?? []);

/** @typedef {Node | string | number | null | undefined | false | Child[]} Child */

/** @type {(element: Element, attributes: Object, children: Child[]) => Element} */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child !== false && child != null) element.append(child);
  }
  return element;
}

/** @type {(tag: string, attributes?: Object, ...children: Child[]) => Element} */
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes?: Object, ...children: Child[]) => Element} */
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const STEPS = {
  bytes_per_second: [[1e6, "MB/s"], [1e9, "GB/s"]],
  bits_per_second: [[1e6, "Mb/s"], [1e9, "Gb/s"]],
  per_second: [[1e3, "k/s"], [1e6, "M/s"], [1e9, "G/s"]],
  seconds: [[1e-9, "ns"], [1e-6, "µs", 3e-6], [1e-3, "ms"], [1, "s"], [60, "min", 120], [3600, "h"]],
  bytes: [[2 ** 10, "KiB"], [2 ** 20, "MiB"], [2 ** 30, "GiB"]],
  flops: [[1e9, "GFLOP/s"], [1e12, "TFLOP/s"]],
  hertz: [[1e6, "MHz"]],
  watts: [[1, "W"]],
  celsius: [[1, "°C"]],
};

/** @type {(value: ?number, unit: string) => string} */
function show(value, unit) {
  if (value == null) return "";
  if (unit === "ratio") return `${(value * 100).toFixed(1).replace(/^-(?=0\.0$)/, "")}%`;
  const steps = STEPS[unit];
  if (!steps) return value.toLocaleString("en", { maximumFractionDigits: 0 });
  const [size, name] = steps.findLast(([size, , from]) => value >= (from ?? size)) ?? steps[0];
  const scaled = value / size;
  return `${scaled.toFixed((scaled < 100) + (scaled < 10))} ${name}`;
}

/** @type {(count: number, noun: string) => string} */
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @type {(values: number[]) => number} */
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

const byName = new Intl.Collator("en", { numeric: true }).compare;

/** @type {(values: Array) => Array} */
const distinct = (values) => [...new Set(values)];

/** @type {(items: Child[]) => Child} */
const listed = (items) => items.map((item, index) => [index > 0 && ", ", item]);

/** @type {(finding: Object) => string} */
const effectOf = ({ code }) => report.codes[code].effect;

/** The devices of `gpu0`, `gpu0/sm41` or `gpu2:gpu5`. A PCI address has colons of its own. @type {(part: string) => string[]} */
const devicesOf = (part) => (/^[a-z][^.]*$/i.test(part) ? part.split(":") : [part]).map((end) => end.split("/")[0]);

/** `run` counts back from the node's newest. @type {(node: string, device?: string, run?: number) => string} */
const address = (node, device, run) => "#" + new URLSearchParams({ node, ...(run && { run }), ...(device && { device }) });

/** @type {(node: string, run?: number) => Element} */
const nodeLink = (node, run) => html("a", { href: address(node, null, run) }, node);

/** @type {(node: string, part: string, run?: number) => Element} */
const partLink = (node, part, run) => html("a", { href: address(node, devicesOf(part)[0], run) }, part);

/** @type {(rack: string) => Element} */
const rackLink = (rack) => html("a", { href: "#" + new URLSearchParams({ rack }) }, rack);

/** @type {(...steps: Child[]) => Child} */
function crumbs(...steps) {
  const trail = [fleet && html("a", { href: "#" }, "Fleet"), ...steps].filter(Boolean);
  return trail.length > 1 && html("nav", {}, html("span", {}, trail.map((step, index) => [index > 0 && " › ", step])), fleet && finder());
}

/** @type {(word: string) => Element} */
const tag = (word) => html("span", { class: `tag ${word}` }, word);

/** @type {(word: string) => Element} */
const coloured = (word) => html("span", { class: `word ${word}` }, word);

/** @type {(...children: Child[]) => Element} */
const faint = (...children) => html("span", { class: "faint" }, children);

/** @type {(title: Child, ...children: Child[]) => Element} */
const section = (title, ...children) => html("section", {}, title && html("h2", {}, title), children);

/**
 * A heading that ends in `#` is over numbers, and one that ends in `.` over text that does not wrap.
 * @type {(headings: string[], rows: Child[][], attributes?: Object) => Element}
 */
function table(headings, rows, attributes = {}) {
  const kind = (column) => ({ class: { "#": "number", ".": "tight" }[headings[column].at(-1)] });
  const names = headings.map((heading) => heading.replace(/[#.]$/, ""));
  return html("table", attributes,
    names.some(Boolean) && html("tr", {}, names.map((name, column) => html("th", kind(column), name))),
    rows.map((row) => html("tr", {}, row.map((cell, column) => html("td", kind(column), cell)))));
}

/** With no verdict, it only gives the title. @type {(verdict: ?string, simulated: boolean, title: string, ...lines: Child[]) => Element} */
function banner(verdict, simulated, title, ...lines) {
  const word = verdict === "unheard" ? "NEVER HEARD FROM" : verdict?.toUpperCase();
  const mark = simulated ? " (simulated)" : "";
  document.title = word ? `${word}${mark}: ${title}` : title + mark;
  return html("header", { class: verdict ?? "info" },
    html("h1", {}, word ? `${word}: ${title}` : title, simulated && tag("simulated")),
    lines.map((line) => line && html("p", {}, line)));
}

/** @type {(hosts: string) => Child} */
function hostList(hosts) {
  // A line that broke inside a number would show two other nodes.
  const code = html("code", {}, hosts.split(/(?<=,)/).map((piece) => [html("span", {}, piece), html("wbr")]));
  const click = async (event) => {
    event.preventDefault();
    const button = event.currentTarget;
    getSelection().selectAllChildren(code);
    // A page that is served without TLS has only the older way.
    const isCopied = document.execCommand("copy") || (await navigator.clipboard?.writeText(hosts).then(() => true, () => false));
    document.querySelectorAll(".hosts button").forEach((other) => (other.textContent = "Copy"));
    button.textContent = isCopied ? "Copied" : "Selected";
  };
  return hosts && html("span", { class: "hosts" }, html("button", { click }, "Copy"), code);
}
