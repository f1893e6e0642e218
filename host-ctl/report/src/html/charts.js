
const WIDTH = 380;
const MOST_NAMED = 3;

/** @type {(x: number, y: number, anchor: string, text: string) => Element} */
const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);

/** @type {(least: number, most: number, from: number, to: number) => (value: number) => number} */
const scale = (least, most, from, to) => (value) => from + ((value - least) / (most - least || 1)) * (to - from);

/** A few figures, or equal ones, would be a bar or two that say nothing. @type {(spread: Object) => boolean} */
const isWorthAChart = ({ count, min, max, past_limits }) => max > min && (count >= 5 || past_limits > 0);

/** A histogram with its limits and outliers, and `own` marked if it is given. @type {(spread: Object, own?: number) => Element} */
function distribution(spread, own) {
  const { unit, min, max, histogram } = spread;
  const marks = [["limit", "limit", spread.limit], ["fleet-limit", "outliers from", spread.fleet_limit], ["own", "this", own]]
    .filter(([, , value]) => value > 0);
  // A limit that is far from every figure would squeeze them into one bar.
  const reach = Math.max(max - min, spread.median * 0.12);
  const near = marks.filter(([, , value]) => value > min - reach && value < max + reach);
  const ends = [min, max, ...near.map(([, , value]) => value)];
  const [least, most] = [Math.min(...ends), Math.max(...ends)];
  const x = scale(least, most, 8, WIDTH - 8);
  const [top, floor] = [4, 54];

  // By the square root, so that a single figure still shows beside thousands.
  const tallest = Math.sqrt(Math.max(...histogram));
  const step = (max - min) / histogram.length;
  const bars = histogram.map((count, bin) => {
    const [from, height] = [min + bin * step, Math.max(2, (Math.sqrt(count) / tallest) * (floor - top))];
    const width = Math.max(1.5, x(from + step) - x(from) - 0.5);
    return count > 0 && svg("rect", { class: "bar", x: x(from), y: floor - height, width, height },
      svg("title", {}, `${count} from ${show(from, unit)} to ${show(from + step, unit)}`));
  });
  const lines = near.map(([kind, , value]) => svg("line", { class: kind, x1: x(value), x2: x(value), y1: 0, y2: floor }));
  const dots = spread.outliers.map(({ node, part, value }) =>
    svg("a", { href: address(node, devicesOf(part)[0]) },
      svg("circle", { class: "outlier", cx: x(value), cy: floor + 6, r: 3.5 }, svg("title", {}, `${node} ${part}: ${show(value, unit)}`))));
  // The lines are named above the chart, where no other line can cross their names.
  const legend = marks.map((mark) => {
    const [kind, name, value] = mark;
    return faint(near.includes(mark) && html("span", { class: `mark for-${kind}` }), `${name} ${show(value, unit)}`);
  });
  const named = spread.outliers.slice(0, MOST_NAMED).map(({ node, part }) => html("a", { href: address(node, devicesOf(part)[0]) }, `${node} ${part}`));
  const more = spread.past_limits - named.length;
  return html("figure", { class: "distribution" },
    html("figcaption", {}, html("b", {}, spread.metric), html("br"),
      listed([faint(`median ${show(spread.median, unit)} of ${spread.count.toLocaleString("en")}`), ...legend])),
    svg("svg", { viewBox: `0 0 ${WIDTH} 78`, role: "img", "aria-label": spread.metric },
      svg("line", { class: "axis", x1: 0, x2: WIDTH, y1: floor, y2: floor }), bars, lines, dots,
      label(0, 76, "start", show(least, unit)), label(WIDTH, 76, "end", show(most, unit))),
    named.length > 0 && html("p", { class: "named" }, html("span", { class: "word fail" }, "Past a limit: "), listed(named), more > 0 && ` and ${more} more`));
}
