
const LISTS = [["failed", "fail"], ["inconclusive", "inconclusive"], ["never_heard_from", "unheard"], ["passed", "pass"]];
const OUTCOMES = { failing: "still failing", unproven: "not cleared since", waived: "waived", mended: "passes now", replaced: "replaced" };
const FIRST_CHARTS = 6;

/** @type {(list: string) => string} */
const spoken = (list) => list.replaceAll("_", " ");

/** @type {(tally: Object, lists: string[][]) => Element} */
const hostLists = (tally, lists) => table([".", "#", ""], lists.filter(([list]) => tally[list].count > 0).map(([list, kind]) =>
  [html("b", { class: `word ${kind}` }, spoken(list)), tally[list].count.toLocaleString("en"), hostList(tally[list].hosts)]), { class: "lists" });

/** @type {() => string} */
function headline() {
  const [needWork, damaged] = [fleet.nodes - fleet.passed.count, fleet.damaged.length];
  if (needWork > 0) return `${needWork.toLocaleString("en")} of ${counted(fleet.nodes, "node")} did not pass`;
  return report.verdict === "pass" ? `${counted(fleet.nodes, "node")} passed` : `${counted(damaged, "journal")} cannot be read`;
}

/** @type {() => Child} */
function fleetPage() {
  const lists = [...LISTS, ["repaired", "repaired"]];
  const counts = LISTS.map(([list]) => `${fleet[list].count.toLocaleString("en")} ${spoken(list)}`);
  if (fleet.repaired.count > 0) counts.push(`${fleet.repaired.count.toLocaleString("en")} of them repaired`);
  if (fleet.damaged.length > 0) counts.push(counted(fleet.damaged.length, "damaged journal"));
  if (report.simulated && fleet.simulated.count < report.nodes.length) lists.push(["simulated", "simulated"]);
  const starts = report.nodes.map((node) => node.started).sort();
  const when = starts.length > 0 ? `. Tested ${distinct([starts[0], starts.at(-1)]).join(" to ")}` : "";
  const top = banner(report.verdict, report.simulated, headline(), counts.join(", ") + when);
  top.prepend(finder());
  return [
    top,
    fleet.nodes > 0 && section(null, hostLists(fleet, lists)),
    fleet.causes.length > 0 && section("Causes", fleet.causes.map(cause)),
    fleet.damaged.length > 0 && section("Damaged journals", fleet.damaged.map(({ error }) => html("p", {}, html("code", {}, error)))),
    fleetMap(),
    racks(),
    railMap(),
    cables(),
    fleet.skipped?.length > 0 && section("Skipped", table([".", "", ""], fleet.skipped.map(({ check, reason, hosts }) => [check, reason, hostList(hosts)]))),
    fleet.peer_groups.map(peerGroup),
    firmware(),
    fleet.history.length > 0 && partHistories(fleet.history),
    fleet.unread.length > 0 && section(null, folded("unread", {}, `${counted(fleet.unread.length, "other file")}, not read`, () =>
      fleet.unread.map((file) => html("p", {}, html("code", {}, file))))),
  ];
}

/** @type {(cause: Object) => Element} */
function cause({ code, check, effect, meaning, action, count, hosts, parts }) {
  const summary = [
    html("span", {}, tag(effect), " ", html("b", {}, code), check && ` in ${check}`, " ", faint(meaning)),
    html("span", { class: "number" }, counted(count, "node")),
    hostList(hosts),
  ];
  return folded(`${code} ${check}`, { class: "cause" }, summary, () => [
    html("p", {}, html("b", {}, "Next: "), action),
    table(["Node.", "Part.", "What was seen"], parts.map(({ node, part, message }) => [nodeLink(node), partLink(node, part), message])),
  ]);
}

/** First each check's figure with the most outliers, and the rest on request. @type {(group: Object) => Child} */
function peerGroup({ kind, nodes, hosts, compared, distributions: all }) {
  const distributions = all.filter(isWorthAChart);
  const weight = (spread) => spread.past_limits + spread.can_fail / 2;
  const ranked = distributions.toSorted((a, b) => weight(b) - weight(a));
  const leading = ranked.filter((spread) => ranked.find(({ check }) => check === spread.check) === spread).slice(0, FIRST_CHARTS);
  const charts = (spreads) => html("div", { class: "charts" }, spreads.map((spread) => distribution(spread)));
  const checks = distinct(distributions.map(({ check }) => check));
  return distributions.length > 0 && section(["Distributions ", faint(`${counted(nodes, "node")} with ${kind}`)],
    fleet.peer_groups.length > 1 && hostList(hosts),
    html("p", { class: "faint" }, compared
      ? "A solid line is the limit for a node by itself, and a dashed one is where outliers begin. Each dot leads to its part."
      : "These are too few nodes to tell an outlier."),
    charts(leading),
    folded(kind, {}, `All ${counted(distributions.length, "figure")}`, () =>
      checks.map((check) => [html("h3", {}, check), charts(distributions.filter((spread) => spread.check === check))])));
}

/** @type {(group: Object) => Child[]} */
const failures = ({ nodes, failed, codes }) => [
  nodes, failed.count, show(failed.count / nodes, "ratio"),
  codes.slice(0, 3).map(([code, count]) => `${count} ${code}`).join(", ") + (codes.length > 3 ? ", others" : ""),
];

/** @type {() => Child} */
function firmware() {
  const row = (group) => {
    const differs = fleet.firmware.some((other) => other !== group && other.component === group.component);
    const [nodes, failed, share, codes] = failures(group);
    const more = differs ? [codes, hostList(group.failed.hosts), hostList(group.hosts)] : [faint("the only version"), "", ""];
    return [group.component, group.version, nodes, failed, share, ...more];
  };
  const headings = ["Component.", "Version.", "Nodes#", "Failed#", "Share#", "Causes", "Failed nodes", "All nodes"];
  return fleet.firmware.length > 0 && section("By firmware", table(headings, fleet.firmware.map(row), { class: "wide" }));
}

/** One run of a part, as a link if the page has that run. @type {(run: Object, serial: string) => Element} */
function sighting({ started, node, device, journal, verdict, codes, serial: seen }, serial) {
  const [run, words] = [runOf(node, journal), `${started} ${node} ${device}`];
  return html("div", {}, run === null ? words : html("a", { href: address(node, device, run) }, words), " ",
    coloured(verdict), ` ${codes.join(", ")}`, seen !== serial && faint(`now ${seen}`));
}

/** @type {(parts: Object[]) => Element} */
function partHistories(parts) {
  const row = ({ serial, simulated, failures, outcome, runs, change }) => [
    [html("code", {}, serial), simulated && [" ", tag("simulated")]],
    [failures > 1 && html("b", { class: "word fail" }, `repeat offender, failed ${failures} times; `), OUTCOMES[outcome]],
    runs.map((run) => sighting(run, serial)),
    change && `${change.metric} from ${show(change.before, change.unit)} to ${show(change.after, change.unit)}`,
  ];
  return section("History by serial number", table(["Serial.", "Now", "Runs", "Before and after"], parts.map(row), { class: "wide" }));
}
