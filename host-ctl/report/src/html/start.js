
const MILLISECONDS_AT_REST = 150;
// The address whose page is on the screen.
let shown;
// The link to the fleet is a new step in history, and should still find that page as it was left.
let fleetView;
let scrolling;

/** @type {() => void} */
function keepView() {
  if (shown !== location.hash) return;
  view.scroll = scrollY;
  history.replaceState(view, "");
}

/** @type {() => Promise<void>} */
async function draw() {
  const [main, { hash }] = [document.querySelector("main"), location];
  const wanted = new URLSearchParams(hash.slice(1));
  const name = wanted.get("node") ?? (fleet ? null : report.nodes[0].name);
  const isFleet = name === null && !wanted.has("rack");
  shown = undefined;
  view = history.state ?? ((isFleet && fleetView) || { scroll: 0, chosen: [], open: [] });
  if (isFleet) fleetView = view;
  const page = isFleet ? fleetPage()
    : name === null ? rackPage(wanted.get("rack"))
    : await nodePage(name, wanted.get("device"), Number(wanted.get("run")));
  if (hash !== location.hash) return;
  main.replaceChildren(html("div", {}, page));
  scrollTo(0, view.scroll);
  shown = hash;
  // For a script that waits on the page: the milliseconds from its opening to its layout.
  main.dataset.drawn = main.offsetHeight && Math.round(performance.now());
}

history.scrollRestoration = "manual";
addEventListener("hashchange", draw);
// Browsers limit how often a step of history may be rewritten.
addEventListener("scroll", () => {
  clearTimeout(scrolling);
  scrolling = setTimeout(keepView, MILLISECONDS_AT_REST);
});
for (const leaving of ["click", "submit", "beforeunload"]) addEventListener(leaving, keepView, true);
draw();
