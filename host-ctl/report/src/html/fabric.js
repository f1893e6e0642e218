
const NODES_IN_A_BLOCK = 32;
const OWN_PART = /^(gpu|dpu|nic|rail)\d/;
const RAIL_PIXELS = 10;
const RAIL_KEY = [["pass", "pass"], ["warned", "a warning"], ["fail", "the port or its cable failed"],
  ["beyond", "its leaf or its path failed"], ["inconclusive", "inconclusive"], ["unheard", "no such rail, or not tested"]];

/** How one rail of a node stands, and why. @type {(node: Object, rail: string) => [string, string[]]} */
function railState({ findings, statuses }, rail) {
  const own = findings.filter(({ parts }) => parts.some((part) => devicesOf(part).includes(rail)));
  const has = (effect) => own.some((finding) => effectOf(finding) === effect);
  const was = (status) => statuses.some(([, device, its]) => device === rail && its === status);
  const state = has("fail") ? "fail" : was("fail") ? "beyond" : has("inconclusive") || was("error") ? "inconclusive" : has("warn") ? "warned" : "pass";
  const beyond = findings.filter(({ parts }) => state === "beyond" && parts.every((part) => !OWN_PART.test(part)));
  return [state, [...own.map(({ code }) => code), ...beyond.map(({ code, parts }) => `${code} on ${parts.join(", ")}`)]];
}

/** Only the rails that need a look get an element, so thousands of nodes stay quick. @type {(node: Object, rails: string[]) => Element} */
function railColumn(node, rails) {
  const cell = (rail, row) => {
    const [state, why] = node.rails?.includes(rail) ? railState(node, rail) : ["unheard", []];
    const attributes = { class: `cell ${state}`, href: address(node.name, why.length > 0 && rail), style: { top: `${row * RAIL_PIXELS}px` } };
    return state !== "pass" && html("a", { ...attributes, title: [`${rail} of ${node.name}`, ...why].join("\n") });
  };
  return html("div", { class: "column", style: { height: `${rails.length * RAIL_PIXELS}px` } },
    html("a", { class: "whole", href: address(node.name), title: node.name }), rails.map(cell));
}

/** A column for each node, and a row for each rail. @type {() => Child} */
function railMap() {
  const rails = [...new Set(report.nodes.flatMap((node) => node.rails ?? []))].sort(byName);
  if (rails.length === 0) return false;
  const nodes = [...report.nodes, ...fleet.unheard.map((name) => ({ name }))].sort((a, b) => byName(a.name, b.name));
  const blocks = [];
  for (let first = 0; first < nodes.length; first += NODES_IN_A_BLOCK) {
    const members = nodes.slice(first, first + NODES_IN_A_BLOCK);
    blocks.push(html("div", { class: "rack" }, [...new Set([members[0].name, members.at(-1).name])].join(" to "),
      html("div", { class: "columns" }, html("div", { class: "labels" }, rails.map((rail) => html("div", {}, rail))),
        members.map((node) => railColumn(node, rails)))));
  }
  return section(null,
    html("div", { class: "row" }, html("h2", {}, "Nodes by rails"),
      RAIL_KEY.map(([kind, meaning]) => faint(html("span", { class: `cell ${kind}` }), ` ${meaning}`))),
    html("div", { class: "map rails" }, blocks));
}

/** @type {() => Child} */
function cables() {
  const row = ({ near_end: near, far_end: far, code, action }) => [
    far?.switch, near ? far?.port : "uplinks", near?.rack && rackLink(near.rack), near && nodeLink(near.node), near && partLink(near.node, near.rail),
    near && `${near.device} port ${near.port}`, html("b", {}, code), action,
  ];
  const headings = ["Switch.", "Port.", "Rack.", "Node.", "Rail.", "Card.", "Fault.", "What to do"];
  return fleet.cables?.length > 0 && section("Cables", table(headings, fleet.cables.map(row), { class: "wide" }));
}
