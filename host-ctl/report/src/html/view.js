
// How the page was left: its scroll, its choices and what is unfolded. The browser keeps one for each step of its history.
let view = { scroll: 0, chosen: [], open: [] };

/** @type {(list: Array, key: string) => *} */
const recalled = (list, key) => new Map(list).get(key);

/** @type {(kind: string, key: string, value: *) => void} */
function remember(kind, key, value) {
  view[kind] = [...new Map(view[kind]).set(key, value)];
  keepView();
}

/** A list, and below it whatever `draw` makes of the chosen item. @type {(label: string, names: string[], usual: number, draw: (index: number) => Child) => Child} */
function chooser(label, names, usual, draw) {
  const earlier = names.indexOf(recalled(view.chosen, label));
  const first = earlier < 0 ? usual : earlier;
  const pane = html("div", {}, draw(first));
  const change = ({ target: { selectedIndex } }) => {
    pane.replaceChildren(html("div", {}, draw(selectedIndex)));
    remember("chosen", label, names[selectedIndex]);
  };
  const options = names.map((name, index) => html("option", { selected: index === first }, name));
  const list = names.length > 1 ? html("select", { change, "aria-label": label, autocomplete: "off" }, options) : faint(names);
  return [html("div", { class: "row" }, html("h2", {}, label), list), pane];
}

/** Its contents are made when it is first open. @type {(key: string, attributes: Object, summary: Child, draw: () => Child) => Element} */
function folded(key, attributes, summary, draw) {
  let open = recalled(view.open, key) ?? Boolean(attributes.open);
  const toggle = ({ currentTarget: details }) => {
    if (details.children.length === 1) details.append(html("div", {}, draw()));
    if (details.open !== open) remember("open", key, (open = details.open));
  };
  return html("details", { ...attributes, open, toggle }, html("summary", {}, summary), open && html("div", {}, draw()));
}
