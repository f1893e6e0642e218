
/** The figures of a series, by SM, unit, peer or size. @type {(series: Array) => Map<number, number>} */
function pointsOf(series) {
  if (series.length === 2) return new Map(series[0].map((at, index) => [at, series[1][index]]));
  const [least, most, shades] = series;
  const points = [...shades].map((shade, at) => [at, least + ((most - least) * parseInt(shade, 16)) / 15]);
  return new Map(points.filter(([, value]) => !Number.isNaN(value)));
}

/** @type {(packed: string) => Promise<Object>} */
function inflate(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

/** Undoes `pack` in detail.rs. `run` counts back from the newest. @type {(name: string, run: number) => Promise<Object>} */
async function unpack(name, run) {
  const summary = run ? nodeByName.get(name).earlier[run - 1] : nodeByName.get(name);
  const faults = summary.findings.filter((finding) => effectOf(finding) === "fail");
  const node = { standing: [], ...summary, run, blamed: new Set(faults.flatMap(({ parts }) => parts)), about: [], settings: [], gaps: [], parts: [], results: [] };
  if (!summary.detail) return node;
  Object.assign(node, await inflate(summary.detail));
  if (summary.fabricDetail) node.results.push(...(await inflate(summary.fabricDetail)).results.filter(({ device }) => device !== "node"));
  const spreads = fleet?.peer_groups[node.group]?.distributions ?? [];
  for (const result of node.results) {
    const { check, device } = result;
    const known = node.statuses.find((status) => status[0] === check && status[1] === device);
    result.status = known?.[2] ?? (result.skipped ? "skipped" : "pass");
    const series = new Map(result.series);
    result.figures = result.metrics.map((place, index) => ({
      check,
      device,
      metric: report.metrics[place],
      value: result.values[index],
      limit: result.limits[index],
      missed: result.missed.includes(place),
      points: series.has(place) ? pointsOf(series.get(place)) : null,
      spread: spreads.find((spread) => spread.check === check && spread.metric === report.metrics[place].name),
    }));
  }
  return node;
}

/** How far back a journal is among its node's runs: 0 for the newest, and null if the page lacks it. @type {(name: string, journal: string) => ?number} */
function runOf(name, journal) {
  const { earlier = [], ...newest } = nodeByName.get(name) ?? {};
  if ([newest.journal, newest.fabricJournal].includes(journal)) return 0;
  return earlier.findIndex((run) => run.journal === journal) + 1 || null;
}

/** @type {(name: string) => Child} */
function unknownNode(name) {
  if (fleet?.unheard.includes(name)) {
    return banner("unheard", false, name, "It was expected, and there is no journal of it. Check that it is up, and run it again.");
  }
  return [banner(null, false, `This report has no node named ${name}`), matchesOf(name).length > 0 && section("Did you mean", html("div", { class: "chips" }, suggestions(name)))];
}

/** @type {(name: string, device: ?string, run: number) => Promise<Child>} */
async function nodePage(name, device, run) {
  const [rack, newest] = [rackOf.has(name) && rackLink(rackOf.get(name)), nodeByName.get(name)];
  if (!newest) return [crumbs(rack, name), unknownNode(name)];
  if (run && !newest.earlier?.[run - 1]) return [crumbs(rack, nodeLink(name)), banner(null, false, `This page has no such run of ${name}`)];
  const node = await unpack(name, run);
  const ofRun = run > 0 && `run of ${node.started}`;
  const trail = crumbs(rack, device || ofRun ? nodeLink(name) : name, ofRun && (device ? html("a", { href: address(name, null, run) }, ofRun) : ofRun), device);
  const results = node.results.filter((result) => !device || result.device === device);
  const findings = device ? findingsOn(node, device) : node.findings;
  if (device && !knownParts(node).includes(device)) return [trail, unknownPart(node, device)];
  const history = fleet?.history.filter(({ runs }) => runs.some((it) => it.node === name && (!device || it.device === device))) ?? [];
  const facts = [rackOf.has(name) && `Rack ${rackOf.get(name)}`, `Started ${node.started}`, ...node.about.map((fact) => fact.join(" ")),
    node.settings.length > 0 && `${counted(node.settings.length, "setting")} of its own`, node.gaps.length > 0 && "Not everything was covered"];
  const age = ofRun ? `This is an earlier run. The node's verdict is now ${newest.verdict}.` : node.repaired && "Repaired: it failed an earlier run, and has passed since.";
  return [
    trail,
    device ? deviceBanner(node, device, results, age) : banner(node.verdict, node.simulated, name, facts.filter(Boolean).join(" · "), age),
    findings.length > 0 && section("Findings", findings.map((it) => finding(node, it))),
    !device && graveFindings(node).length > 0 && partsMap(node),
    await burnIn(node, device),
    !device && [deviceGrid(node), notCovered(node), runsOf(newest, run)],
    history.length > 0 && partHistories(history),
    device && amongItsLike(results),
    matrices(node, device),
    unitMaps(node, device),
    timelines(node, device, false),
    device ? deviceChecks(results) : nodeFigures(node),
    !device && node.settings.length > 0 && section(null, folded("settings", {}, "Settings that differ from its profile", () => table([".", ""], node.settings))),
    !node.detail && leftOut(node),
  ];
}

/** @type {(node: Object) => Child} */
const notCovered = ({ gaps }) =>
  gaps.length > 0 && section("Not covered", gaps.map(([gap, parts]) => html("p", {}, parts.length > 0 && `On ${parts.sort(byName).join(", ")}, `, gap)));

/** @type {(node: Object) => Element} */
const leftOut = ({ journal }) =>
  section(null, "Its figures were left out to keep this page small. For them, give this journal alone to rackqual report: ", html("code", {}, journal));

/** @type {(node: Object, device: string) => Child} */
const unknownPart = (node, device) => (node.detail
  ? [banner(null, node.simulated, `${node.name} has no results for ${device}`), partsMap(node)]
  : [banner(null, node.simulated, `${device} of ${node.name}`, `No finding names such a part. The node's verdict is ${node.verdict}.`), leftOut(node)]);

/** The run's own, or else the newest run's page has the last one that there was. @type {(node: Object, device: ?string) => Promise<Child>} */
async function burnIn(node, device) {
  const run = (node.earlier ?? []).findIndex(({ hasBurnIn }) => hasBurnIn) + 1;
  if (node.hasBurnIn || !run) return timelines(node, device, true);
  const earlier = await unpack(node.name, run);
  return timelines(earlier, device, true, html("a", { href: address(node.name, device, run) }, `from the run of ${earlier.started}`));
}

/** It gives a verdict only where the results do. @type {(node: Object, device: string, results: Object[], age: ?string) => Element} */
function deviceBanner(node, device, results, age) {
  const statuses = [...results.map(({ status }) => status), ...node.statuses.filter((it) => it[1] === device).map((it) => it[2])];
  const state = stateOf(node, device);
  // A check that failed for another part's fault has not shown this one to be sound.
  const isInDoubt = state === "doubted" || statuses.includes("error") || statuses.includes("fail");
  const verdict = state === "blamed" ? "fail" : isInDoubt ? "inconclusive" : statuses.includes("pass") ? "pass" : null;
  const { model, serial, pci_address, uuid } = node.parts.find((part) => part.name === device) ?? {};
  const facts = [model, serial && `serial ${serial}`, pci_address, uuid].filter(Boolean).join(" · ");
  const why = !verdict && `This page has no result of its own for it. The node's verdict is ${node.verdict}.`;
  return banner(verdict, node.simulated, `${device} of ${node.name}`, facts || false, why, node.run > 0 && age);
}

/** The newest of the runs that found what stands. @type {(node: Object, standing: Object[]) => ?number} */
const runBehind = (node, standing) => standing.map(({ journal }) => runOf(node.name, journal)).find(Boolean);

/** @type {(node: Object, finding: Object) => Element} */
function finding(node, { code, parts, message, action = report.codes[code].action }) {
  const { effect } = report.codes[code];
  const run = runBehind(node, node.standing.filter((it) => it.code === code && parts.includes(it.part)));
  return html("div", { class: "finding" },
    html("h3", {}, tag(effect), ` ${code} on `, listed(parts.map((part) => partLink(node.name, part, node.run)))),
    html("p", {}, `${message}. `, run && html("a", { href: address(node.name, null, run) }, "Open that run")),
    html("p", {}, html("b", {}, "Next: "), action));
}

/** A table for each kind of device, with a column a check. @type {(node: Object) => Child} */
function deviceGrid(node) {
  const devices = distinct(node.results.map(({ device }) => device));
  // What stands against a part with no results of its own, such as a DIMM, goes in the node's row.
  const standing = node.standing.flatMap((it) => devicesOf(it.part).map((device) => ({ ...it, device: devices.includes(device) ? device : "node" })));
  const grid = (kind) => {
    const cases = [...node.results, ...standing].filter(({ device }) => kindOf(device) === kind);
    const [checks, rows] = ["check", "device"].map((key) => distinct(cases.map((it) => it[key])));
    const serialOf = (device) => node.parts.find(({ name }) => name === device)?.serial;
    const status = (check, device) => {
      const isThis = (it) => it.check === check && it.device === device;
      const [result, earlier] = [node.results.find(isThis), standing.filter(isThis)];
      if (earlier.length === 0 || result?.status === "fail") return result && html("span", { title: result.skipped }, coloured(result.status));
      const word = earlier.some(({ fails }) => fails) ? "fail" : "inconclusive";
      return html("a", { href: address(node.name, null, runBehind(node, earlier)), title: "From an earlier run, and not cleared since" }, tag(word), " stands");
    };
    const row = (device) => [chip(node, device), serialOf(device), ...checks.map((check) => status(check, device))];
    return table([".", rows.some(serialOf) ? "serial." : ".", ...checks.map((check) => check.replace(`${kind}.`, ""))], rows.map(row));
  };
  const kinds = distinct([...node.results, ...standing].map(({ device }) => kindOf(device))).sort((a, b) => (b === "gpu") - (a === "gpu"));
  return devices.length > 0 && section("Devices", html("div", { class: "grids" }, kinds.map(grid)));
}

/** @type {(newest: Object, shownRun: number) => Child} */
function runsOf(newest, shownRun) {
  const { name, earlier = [], earlierCount = 0 } = newest;
  const row = (summary, run) => [
    run === shownRun ? html("b", {}, summary.started) : html("a", { href: address(name, null, run) }, summary.started), summary.profile,
    [coloured(summary.verdict), run === 0 && faint(" with all that stands")],
    graveFindings(summary).map(({ code, parts }) => `${code} on ${parts.join(", ")}`).join("; "), html("code", {}, summary.journal),
  ];
  const more = earlierCount - earlier.length;
  return earlierCount > 0 && section("Runs", table(["Started.", "Profile.", "Verdict.", "Findings", "Journal"], [newest, ...earlier].map(row), { class: "wide" }),
    more > 0 && html("p", { class: "faint" }, `The folder has ${counted(more, "more run")} than this page.`));
}
