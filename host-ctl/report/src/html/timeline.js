
const TIMELINE = { width: 570, left: 78, right: 556, top: 8, floor: 104 };
const LINE_COLOURS = ["#3b6fb6", "#2a9d8f", "#7a5cb8", "#8a9a2b", "#4aa3d8", "#8c6d4f", "#5f6b7a", "#b06ab3"];
const QUANTITIES = [["Rate", "flops"], ["Temperature", "celsius"], ["Power", "watts"], ["SM clock", "hertz"]];
const DAY = 86400;
const TICK_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, DAY, 2 * DAY, 7 * DAY, 14 * DAY];
const MOST_TICKS = 7;

/** As `2026-01-31 14:05:09`. @type {(seconds: number) => string} */
const clockTime = (seconds) => new Date(seconds * 1e3).toISOString().slice(0, 19).replace("T", " ");

/** Each result's points. A burn-in's are placed by the clock. @type {(node: Object, results: Object[], ofBurnIn: boolean) => Object} */
function coursesOf(node, results, ofBurnIn) {
  const start = Date.parse(node.started) / 1e3;
  const isTimed = ({ timeline }) => timeline.every(([, , , , , at]) => at != null && Math.abs(at) < 1e9);
  const byClock = ofBurnIn && Number.isFinite(start) && results.every(isTimed);
  const courses = results.map(({ device, timeline }) => {
    let elapsed = 0;
    const place = ([seconds, ...values]) => ({ seconds, values, at: byClock ? start + values[4] : (elapsed += seconds) - seconds / 2 });
    return { device, points: timeline.map(place) };
  });
  const times = courses.flatMap(({ points }) => points.map(({ at }) => at));
  return { courses, byClock, from: byClock ? Math.min(...times) : 0, to: Math.max(...times) };
}

/** @type {(span: Object) => Array<[number, string]>} */
function ticksOf({ byClock, from, to }) {
  const step = TICK_STEPS.find((it) => (to - from) / it <= MOST_TICKS) ?? (to - from) / MOST_TICKS;
  const first = Math.ceil(from / step);
  const text = (at) => (!byClock ? `${at} s` : at % DAY === 0 ? clockTime(at).slice(0, 10) : clockTime(at).slice(11, step < 60 ? 19 : 16));
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, index) => (first + index) * step).map((at) => [at, text(at)]);
}

/** One quantity of each GPU. @type {(span: Object, column: number, colourOf: (device: string) => string) => Child} */
function timeline(span, column, colourOf) {
  const [[title, unit], { width, left, right, top, floor }] = [QUANTITIES[column], TIMELINE];
  const courses = span.courses.map(({ device, points }) => ({ device, points: points.filter(({ values }) => values[column] != null) }));
  const values = courses.flatMap(({ points }) => points.map((point) => point.values[column]));
  if (values.length === 0) return null;
  // At least a tenth of the range, so that noise does not look like a trend.
  const most = Math.max(...values);
  const least = Math.min(...values, most * 0.9);
  const [x, y] = [scale(span.from, span.to, left, right), scale(least, most, floor, top)];
  const course = ({ device, points }) => {
    const path = points.map(({ at, values }) => `${x(at).toFixed(1)},${y(values[column]).toFixed(1)}`);
    const isAfterPause = ({ at, seconds }, index) => index > 0 && at - points[index - 1].at > 1.5 * (seconds + points[index - 1].seconds) / 2 + 1;
    const stretches = path.map((place, index) => (index === 0 || isAfterPause(points[index], index) ? `M${place}h0` : `L${place}`));
    return path.length > 0 && [
      svg("polyline", { class: "pause", points: path.join(" "), stroke: colourOf(device) }),
      svg("path", { class: "course", d: stretches.join(""), stroke: colourOf(device) }, svg("title", {}, device)),
    ];
  };
  const [readout, cursor] = [faint(), svg("line", { class: "cursor", y1: top, y2: floor, visibility: "hidden" })];
  const pointermove = ({ currentTarget, clientX, clientY }) => {
    const pointer = new DOMPoint(clientX, clientY).matrixTransform(currentTarget.getScreenCTM().inverse());
    const distance = ({ at, values }) => Math.hypot(x(at) - pointer.x, (y(values[column]) - pointer.y) / 4);
    const all = courses.flatMap(({ device, points }) => points.map((point) => ({ device, ...point })));
    const { device, at, values } = all.reduce((best, point) => (distance(point) < distance(best) ? point : best));
    readout.textContent = ` ${device}: ${show(values[column], unit)} at ${span.byClock ? `${clockTime(at)} UTC` : `${at.toFixed(1)} s`}`;
    fill(cursor, { x1: x(at), x2: x(at), visibility: "visible" }, []);
  };
  return html("figure", { class: "timeline" }, html("figcaption", {}, html("b", {}, title), readout),
    svg("svg", { viewBox: `0 0 ${width} 122`, role: "img", "aria-label": title, pointermove },
      distinct([least, (least + most) / 2, most]).map((value) => [
        svg("line", { class: "axis", x1: left, x2: right, y1: y(value), y2: y(value) }),
        label(left - 4, y(value) + 3, "end", show(value, unit)),
      ]),
      ticksOf(span).map(([at, text]) => [
        svg("line", { class: "axis", x1: x(at), x2: x(at), y1: top, y2: floor + 4 }),
        label(Math.min(x(at), width - 30), 119, "middle", text),
      ]),
      courses.map(course), cursor));
}

/** Those of burn-ins, or else the rest. One point makes no chart. @type {(node: Object, device: ?string, ofBurnIn: boolean, note?: Child) => Child[]} */
function timelines(node, device, ofBurnIn, note) {
  const loaded = node.results.filter(({ check, timeline }) => timeline.length > 0 && report.burnIns.includes(check) === ofBurnIn);
  const chart = (check) => {
    const results = loaded.filter((result) => result.check === check);
    if (!results.some((result) => result.timeline.length > 1 && (!device || result.device === device))) return null;
    const colourOf = (name) => {
      const place = results.findIndex((result) => result.device === name);
      if (device && name !== device) return "#c9d0d9";
      return results[place].status === "fail" ? "var(--fail)" : LINE_COLOURS[place % LINE_COLOURS.length];
    };
    const weight = (result) => 2 * (result.device === device) + (result.status === "fail");
    const span = coursesOf(node, results.toSorted((a, b) => weight(a) - weight(b)), ofBurnIn);
    const when = span.byClock ? `${clockTime(span.from)} to ${clockTime(span.to)} UTC. A dotted line crosses a pause in this load.` : "By seconds of load.";
    return section(null,
      html("div", { class: "row" }, html("h2", {}, ofBurnIn ? "Burn-in" : "Under load"), note,
        results.map((result) => html("span", {}, html("b", { style: { color: colourOf(result.device) } }, "━ "), partLink(node.name, result.device, node.run)))),
      html("p", { class: "faint" }, `${when} Point at a line for its time and value.`),
      html("div", { class: "charts timelines" }, QUANTITIES.map((_, column) => timeline(span, column, colourOf))));
  };
  return distinct(loaded.map(({ check }) => check)).map(chart).filter(Boolean);
}
