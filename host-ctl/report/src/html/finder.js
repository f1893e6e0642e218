
const MOST_SUGGESTIONS = 8;

/** @type {() => Object[]} */
const expectedNodes = () => [...report.nodes, ...(fleet?.unheard ?? []).map((name) => ({ name, verdict: "unheard", findings: [] }))];

/** The nodes that `typed` may mean, in groups from the likeliest. @type {(typed: string) => Object[][]} */
function matchesOf(typed) {
  const short = (name) => name.toLowerCase().split(".")[0];
  const unpadded = (name) => short(name).replace(/(?<!\d)0+(?=\d)/g, "");
  const [whole, own, bare] = [typed.trim(), short(typed.trim()), unpadded(typed.trim())];
  const tests = [
    (name) => name === whole,
    (name) => name.toLowerCase() === whole.toLowerCase(),
    (name) => short(name) === own,
    (name) => unpadded(name) === bare || short(name).match(/\d+$/)?.[0].replace(/^0+(?=\d)/, "") === bare,
    (name) => name.toLowerCase().includes(own),
  ];
  const groups = tests.map(() => []);
  for (const node of own ? expectedNodes() : []) groups[tests.findIndex((test) => test(node.name))]?.push(node);
  return groups.filter((group) => group.length > 0);
}

/** @type {(typed: string) => Child} */
function suggestions(typed) {
  const all = matchesOf(typed).flat();
  const line = ({ name, verdict }) => html("a", { href: address(name) }, html("span", { class: `cell ${verdict}` }), " ", name);
  return [all.slice(0, MOST_SUGGESTIONS).map(line), all.length > MOST_SUGGESTIONS && faint(`and ${all.length - MOST_SUGGESTIONS} more`)];
}

/** Only Enter or a click on a suggestion leaves the page. @type {() => Element} */
function finder() {
  const list = html("div", { class: "suggestions" });
  const input = ({ target: { value } }) => list.replaceChildren(...(value.trim()
    ? [html("div", {}, matchesOf(value).length > 0 ? suggestions(value) : faint("No node has such a name"))]
    : []));
  const box = html("input", { input, placeholder: "Go to a node", "aria-label": "Go to a node", autocomplete: "off", spellcheck: "false" });
  const submit = (event) => {
    event.preventDefault();
    const [likeliest = []] = matchesOf(box.value);
    if (likeliest.length === 1) location.hash = address(likeliest[0].name);
  };
  const keydown = (event) => {
    const stops = [box, ...list.querySelectorAll("a")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) event.preventDefault();
    if (step) stops[stops.indexOf(document.activeElement) + step]?.focus();
    if (event.key === "Escape") document.activeElement.blur();
  };
  // Safari gives a link no focus, and the list would close before the click.
  list.addEventListener("mousedown", (event) => event.preventDefault());
  return html("form", { class: "finder", submit, keydown }, box, list);
}
