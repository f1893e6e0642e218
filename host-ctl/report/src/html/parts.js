
// A finding may name any part: a device such as `dimm3`, a unit such as `gpu0/sm41`, or a pair such as `gpu2:gpu5`.
// All of them are drawn from their names alone, with or without figures.

const MOST_UNITS = 4096;
const UNIT_TITLES = new Map([["sm", "SMs"], ["eu", "DPA execution units"], ["cpu", "CPUs"], ["numa", "NUMA nodes"], ["disk", "Disks"]]);
const STATES = [["fail", "blamed"], ["inconclusive", "doubted"], ["warn", "warned"]];

/** @type {(part: string) => string} */
const kindOf = (part) => devicesOf(part)[0].match(/^([a-z]+)\d+$/)?.[1] ?? (part === "node" ? part : "other");

/** Those that name the part, one of its units, or a pair that it is in. @type {(node: Object, part: string) => Object[]} */
const findingsOn = (node, part) => node.findings.filter(({ parts }) => parts.some((it) => it === part || devicesOf(it).includes(part)));

/** @type {(node: Object, part: string) => ?string} */
function stateOf(node, part) {
  const effects = findingsOn(node, part).map(effectOf);
  return STATES.find(([effect]) => effects.includes(effect))?.[1];
}

/** Every device that the run knew of, or that a finding names. @type {(node: Object) => string[]} */
const knownParts = (node) => distinct([
  ...node.parts.map(({ name }) => name), ...node.results.map(({ device }) => device), ...node.rails,
  ...node.findings.flatMap(({ parts }) => parts.flatMap(devicesOf)),
]).sort(byName);

/** @type {(node: Object, part: string) => Element} */
function chip(node, part) {
  const title = [part, ...distinct(findingsOn(node, part).map(({ code }) => code))].join("\n");
  return html("a", { class: `chip ${stateOf(node, part) ?? ""}`.trim(), title, href: address(node.name, devicesOf(part)[0], node.run) }, part);
}

/** A line for each kind of part. @type {(node: Object) => Child} */
function partsMap(node) {
  const all = distinct([...knownParts(node), ...graveFindings(node).flatMap(({ parts }) => parts).sort(byName)]);
  const line = (kind) => html("div", { class: "chips" }, all.filter((part) => kindOf(part) === kind).map((part) => chip(node, part)));
  const needsALook = (kind) => all.some((part) => kindOf(part) === kind && stateOf(node, part));
  const key = [["blamed", "at fault"], ["doubted", "inconclusive"], ["warned", "a warning"]];
  return section(null,
    html("div", { class: "row" }, html("h2", {}, "Parts"), key.map(([kind, meaning]) => faint(html("span", { class: `cell key-${kind}` }), ` ${meaning}`))),
    html("div", { class: "kinds" }, distinct(all.map(kindOf)).sort((a, b) => needsALook(b) - needsALook(a)).map(line)));
}

/** Each metric that has a series on this axis, with its figures. @type {(results: Object[], axis: string) => Array<[Object, Object[]]>} */
function seriesOn(results, axis) {
  const figures = results.flatMap((result) => result.figures).filter(({ metric, points }) => points?.size > 0 && metric.axis === axis);
  return distinct(figures.map(({ metric }) => metric)).map((metric) => [metric, figures.filter((figure) => figure.metric === metric)]);
}

/** @type {(node: Object, choices: Array<[Object, Object[]]>) => number} */
const mostTelling = (node, choices) => choices.findIndex(([{ name }]) => node.findings.some(({ message }) => message.includes(name)));

/** Pale at the centre and better, and deep orange from a fifth worse. @type {(value: number, centre: number, metric: Object) => string} */
function shade(value, centre, metric) {
  const worse = (metric.lowerIsBetter ? 1 : -1) * (value / centre - 1) || 0;
  const depth = Math.round(100 * Math.min(1, Math.max(0, worse / 0.2)));
  return `color-mix(in srgb, #e8801a ${depth}%, #dbe7f3)`;
}

/** @type {(node: Object, device: ?string) => Child} */
function matrices(node, device) {
  const choices = seriesOn(node.results, "peer");
  const hasBlame = [...node.blamed].some((part) => /^gpu\d+:gpu\d+$/.test(part));
  const draw = (index) => {
    const [metric, figures = []] = choices[index] ?? [];
    const key = "A row is the GPU that does the work. Orange is worse than the median pair, red is at fault, and hatched has no figure.";
    return [html("p", { class: "faint" }, metric && `${metric.meaning}. `, key), peerMatrix(node, figures, metric)];
  };
  const applies = (choices.length > 0 || hasBlame) && (!device || kindOf(device) === "gpu");
  return applies && section(null, chooser("Peer matrix", choices.map(([{ name }]) => name), Math.max(0, mostTelling(node, choices)), draw));
}

/** @type {(node: Object, figures: Object[], metric: ?Object) => Element} */
function peerMatrix(node, figures, metric) {
  const prefix = metric?.name.startsWith("multinode") ? "rank" : "gpu";
  const pairs = [...node.blamed].map(devicesOf).filter((ends) => ends.length === 2 && kindOf(ends[0]) === "gpu");
  const atFault = [...node.blamed].map(devicesOf).filter((ends) => ends.length === 1).flat();
  const named = [
    ...figures.flatMap(({ device, points }) => [device, ...[...points.keys()].map((peer) => prefix + peer)]),
    ...[...node.blamed].flatMap(devicesOf), ...(metric ? [] : knownParts(node)),
  ];
  const [rows, columns] = ["gpu", prefix].map((kind) => distinct(named).filter((name) => kindOf(name) === kind).sort(byName));
  const centre = median(figures.flatMap(({ points }) => [...points.values()]));
  const cell = (row, column) => {
    const value = figures.find(({ device }) => device === row)?.points.get(Number(column.slice(prefix.length)));
    const [title, figure] = [`${row}:${column}`, value != null && show(value, metric.unit)];
    if (row !== column && pairs.some((ends) => ends.includes(row) && ends.includes(column))) return html("td", { class: "blamed", title }, figure || "at fault");
    if (!figure) return html("td", row === column ? {} : { class: "absent", title: `${title}: no figure` });
    return html("td", { style: { background: shade(value, centre, metric) } }, figure);
  };
  const heading = (name) => html("th", { class: atFault.includes(name) && "blamed" }, kindOf(name) === "gpu" ? partLink(node.name, name, node.run) : name);
  return html("table", { class: "matrix" },
    html("tr", {}, html("th"), columns.map(heading)),
    rows.map((row) => html("tr", {}, heading(row), columns.map((column) => cell(row, column)))));
}

/** The host's own units have no device before them, as in `cpu17`. @type {(device: string, axis: string) => string} */
const unitPrefix = (device, axis) => (device === "node" ? axis : `${device}/${axis}`);

/** A map for each kind of unit that has figures, or is blamed. @type {(node: Object, device: ?string) => Child} */
function unitMaps(node, device) {
  const measured = node.results.flatMap(({ figures }) => figures).filter(({ metric, points }) => points && metric.isByUnit);
  const axes = distinct(measured.map(({ metric }) => metric.axis));
  const blamed = [...node.blamed].map((part) => part.match(/^(?:([^/:]+)\/)?([a-z]+)(\d+)$/)).filter(Boolean)
    .filter(([, owner, axis, unit]) => (owner || axes.includes(axis)) && unit < MOST_UNITS)
    .map(([, owner = "node", axis, unit]) => ({ owner, axis, unit: Number(unit) }));
  const ofAxis = (axis) => {
    const isShown = (owner) => !device || owner === device || (owner === "node" && kindOf(device) === axis);
    const faults = blamed.filter((it) => it.axis === axis && isShown(it.owner));
    const choices = seriesOn(node.results.filter((result) => isShown(result.device)), axis);
    // A device with no figures is taken to have as many units as its like.
    const usualCount = Math.max(0, ...measured.filter(({ metric }) => metric.axis === axis).map(({ points }) => Math.max(...points.keys()) + 1));
    const draw = (index) => {
      const [metric, figures = []] = choices[index] ?? [];
      const owners = distinct([...figures.map((figure) => figure.device), ...faults.map(({ owner }) => owner)]).sort(byName);
      const row = (owner) => {
        const points = figures.find((figure) => figure.device === owner)?.points ?? new Map();
        const [values, units] = [[...points.values()], faults.filter((it) => it.owner === owner).map(({ unit }) => unit)];
        const length = Math.max(points.size > 0 ? 0 : usualCount, ...[...points.keys(), ...units].map((unit) => unit + 1));
        const range = values.length > 0 ? distinct([Math.min(...values), Math.max(...values)].map((value) => show(value, metric.unit))).join(" to ") : "no figures";
        const map = unitMap(unitPrefix(owner, axis), length, points, units, metric, owners.length === 1);
        return [partLink(node.name, owner, node.run), map, faint(range), html("span", { class: "word fail" }, units.map((unit) => axis + unit).join(", "))];
      };
      return [
        html("p", { class: "faint" }, "Orange is worse than the device's median, red is at fault, and hatched has no figure."),
        table([".", "", "#", ""], owners.map(row)),
      ];
    };
    const names = choices.map(([{ name }, [{ check }]]) => `${check}: ${name}`);
    const usual = [mostTelling(node, choices), choices.findIndex(([{ name }]) => name.includes("slowest"))].find((index) => index >= 0) ?? 0;
    const hasSeveral = choices.some(([, figures]) => figures.some(({ points }) => points.size > 1));
    return (hasSeveral || faults.length > 0) && section(null, chooser(UNIT_TITLES.get(axis) ?? `Units of the kind ${axis}`, names, usual, draw));
  };
  return distinct([...blamed.map(({ axis }) => axis), ...axes]).map(ofAxis);
}

/** @type {(prefix: string, length: number, points: Map<number, number>, blamed: number[], metric: ?Object, roomy: boolean) => Element} */
function unitMap(prefix, length, points, blamed, metric, roomy) {
  const centre = median([...points.values()]);
  return html("div", { class: `units${roomy ? " roomy" : ""}` }, Array.from({ length }, (_, unit) => {
    const value = points.get(unit);
    return html("span", {
      class: blamed.includes(unit) ? "blamed" : value == null && "absent",
      title: `${prefix}${unit}: ${value == null ? "no figure" : `about ${show(value, metric.unit)}`}`,
      style: value == null ? {} : { background: shade(value, centre, metric) },
    }, roomy && unit);
  }));
}
