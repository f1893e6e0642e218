
/** How far a figure is on the bad side of the fleet's median. @type {(figure: Object) => number} */
const shortfall = ({ metric, value, spread }) => (spread ? (metric.lowerIsBetter ? 1 : -1) * (value / spread.median - 1) : 0);

/** @type {(figure: Object) => boolean} */
const isOutlier = (figure) =>
  figure.spread?.fleet_limit > 0 && shortfall(figure) >= shortfall({ ...figure, value: figure.spread.fleet_limit });

/** @type {(results: Object[]) => Child} */
function amongItsLike(results) {
  const worst = (result) => result.figures.filter(({ spread }) => spread?.can_fail && isWorthAChart(spread)).sort((a, b) => shortfall(b) - shortfall(a))[0];
  const figures = results.map(worst).filter(Boolean).sort((a, b) => shortfall(b) - shortfall(a));
  return figures.length > 0 && section("Among its like", html("div", { class: "charts" }, figures.map(({ spread, value }) => distribution(spread, value))));
}

/** @type {(figure: Object) => Element} */
function figureCell(figure) {
  const kind = figure.missed ? "word fail" : isOutlier(figure) && "word inconclusive";
  return html("span", { class: kind }, show(figure.value, figure.metric.unit));
}

/** @type {(figure: Object) => Child} */
const limitCell = ({ metric, limit, missed }) => (limit
  ? [`${metric.lowerIsBetter ? "max" : "min"} ${show(limit[0], metric.unit)} `, faint(limit[1]), missed && html("b", { class: "word fail" }, " missed")]
  : faint("unjudged"));

/** The checks that gave no figure share a table. @type {(results: Object[]) => Child} */
function deviceChecks(results) {
  const bare = results.filter(({ figures }) => figures.length === 0).map(({ check, status, skipped }) => [check, tag(status), skipped]);
  return [results.filter(({ figures }) => figures.length > 0).map(deviceFigures), bare.length > 0 && section("Checks with no figures", table([".", ".", ""], bare))];
}

/** @type {(result: Object) => Element} */
function deviceFigures({ check, status, figures }) {
  const row = (figure) => {
    const { metric, value, spread, points } = figure;
    const sizes = metric.axis === "bytes" && points && [...points].map(([bytes, rate]) => `${show(bytes, "bytes")}: ${show(rate, metric.unit)}`);
    const share = spread && value / spread.median - 1;
    return [
      metric.name, figureCell(figure), limitCell(figure),
      ...(fleet ? [spread && show(spread.median, metric.unit), spread && (share >= 0.0005 ? "+" : "") + show(share, "ratio")] : []),
      faint(metric.meaning, sizes && html("div", {}, sizes.join(", "))),
    ];
  };
  const headings = ["Metric.", "Measured#", "Limit.", ...(fleet ? ["Fleet median#", "Against it#"] : []), "Meaning"];
  return section([`${check} `, tag(status)], table(headings, figures.map(row)));
}

/** A row a metric, and a column a device. @type {(node: Object) => Child} */
function nodeFigures(node) {
  const measured = node.results.filter(({ figures }) => figures.length > 0);
  const block = (check) => {
    const results = measured.filter((result) => result.check === check);
    const row = (metric) => {
      const figures = results.map((result) => result.figures.find((figure) => figure.metric === metric));
      const telling = figures.find((figure) => figure?.missed) ?? figures.find(Boolean);
      return [html("span", { title: metric.meaning }, metric.name), ...figures.map((figure) => figure && figureCell(figure)), limitCell(telling)];
    };
    const metrics = distinct(results.flatMap(({ figures }) => figures.map(({ metric }) => metric)));
    const open = results.some(({ status }) => status === "fail");
    return folded(check, { open }, check, () => table(["Metric.", ...results.map(({ device }) => `${device}#`), "Limit."], metrics.map(row)));
  };
  return measured.length > 0 && section("Figures", distinct(measured.map(({ check }) => check)).map(block));
}
