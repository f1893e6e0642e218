
const FIRST_RACKS = 8;

/** @type {(node: Object) => Object[]} */
const graveFindings = ({ findings }) => findings.filter((finding) => effectOf(finding) !== "info");

/** @type {(node: Object) => Element} */
function mapCell(node) {
  const { name, verdict, simulated, repaired } = node;
  const lines = graveFindings(node).slice(0, 5).map(({ code, parts }) => `${parts.join(", ")} ${code}`);
  const title = [`${name}${simulated ? " (simulated)" : ""}: ${verdict}${repaired ? ", repaired" : ""}`, ...lines].join("\n");
  const kind = verdict === "pass" && lines.length > 0 ? "warned" : repaired ? "repaired" : verdict;
  return html("a", { class: `cell ${kind}`, href: address(name), title, "aria-label": title });
}

/** @type {() => Element} */
function fleetMap() {
  const byRack = new Map();
  for (const node of expectedNodes().sort((a, b) => byName(a.name, b.name))) {
    const rack = rackOf.get(node.name) ?? "";
    if (!byRack.has(rack)) byRack.set(rack, []);
    byRack.get(rack).push(node);
  }
  const rack = ([name, members]) => html("div", { class: `rack${members.length > 128 || !name ? " large" : ""}` },
    name ? rackLink(name) : html("a", { href: "#rack=" }, byRack.size > 1 ? "No rack given" : "List the nodes"),
    html("div", { class: "cells" }, members.map(mapCell)));
  const key = [["pass", "pass"], ["repaired", "repaired"], ["warned", "pass, with a warning"], ["fail", "fail"], ["inconclusive", "inconclusive"], ["unheard", "never heard from"]];
  return section(null,
    html("div", { class: "row" }, html("h2", {}, "Fleet"), key.map(([kind, meaning]) => faint(html("span", { class: `cell ${kind}` }), ` ${meaning}`))),
    html("div", { class: "map" }, [...byRack].sort(([a], [b]) => !a - !b || byName(a, b)).map(rack)));
}

/** @type {() => Child} */
function racks() {
  const headings = ["Rack.", "Nodes#", "Failed#", "Share#", "Causes", "Did not pass", "All nodes"];
  const lists = (rack) => LISTS.slice(0, 3).map(([list]) => rack[list].hosts).filter(Boolean).join(",");
  const row = (rack) => [rackLink(rack.rack), ...failures(rack), hostList(lists(rack)), hostList(rack.hosts)];
  const rows = (from, to) => table(headings, fleet.racks.slice(from, to).map(row), { class: "wide" });
  const more = fleet.racks.length - FIRST_RACKS;
  return fleet.racks.length > 0 && section("By rack", rows(0, FIRST_RACKS), more > 0 && folded("racks", {}, `${more} more`, () => rows(FIRST_RACKS)));
}

/** The nodes with no rack have the name "". @type {(name: string) => Child} */
function rackPage(name) {
  const members = expectedNodes().filter((node) => (rackOf.get(node.name) ?? "") === name).sort((a, b) => byName(a.name, b.name));
  const title = name ? `Rack ${name}` : rackOf.size > 0 ? "Nodes with no rack" : "All nodes";
  if (members.length === 0) return [crumbs(title), banner(null, false, `This report has no rack named ${name}`)];
  const has = (...verdicts) => members.some(({ verdict }) => verdicts.includes(verdict));
  const verdict = has("fail") ? "fail" : has("inconclusive", "unheard") ? "inconclusive" : "pass";
  const passed = members.filter((node) => node.verdict === "pass").length;
  const rack = fleet.racks.find((it) => it.rack === name);
  const row = (node) => [
    nodeLink(node.name), [html("span", { class: `word ${node.verdict}` }, node.verdict.replace("unheard", "never heard from")), node.repaired && [" ", tag("repaired")]], node.profile, node.started,
    listed(graveFindings(node).map(({ code, parts }) => [`${code} on `, listed(parts.map((part) => partLink(node.name, part)))])),
  ];
  return [
    crumbs(title),
    banner(verdict, members.some((node) => node.simulated), title, `${passed} of ${counted(members.length, "node")} passed`),
    rack && section(null, hostLists({ ...rack, all: { count: rack.nodes, hosts: rack.hosts } }, [["all", "info"], ...LISTS])),
    section(null, table(["Node.", "Verdict.", "Profile.", "Started.", "Findings"], members.map(row), { class: "wide" })),
  ];
}
