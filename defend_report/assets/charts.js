// Elements and charts. Text enters the page only as text nodes and attribute values.

const METRICS = { gacc: "GAcc", srec: "SRec", asr: "ASR" };
const STATUSES = {
  accepted: "accepted",
  dropped: "dropped",
  struck: "struck",
  excluded: "excluded",
  invalid: "invalid",
  missing: "missing",
  empty: "no data",
};

const percent = (value) => (value == null ? "-" : `${(100 * value).toFixed(1)}%`);
const wholePercent = (value) => `${+(100 * value).toFixed(1)}%`;
const part = (root, name) => root.querySelector(`[data-part="${name}"]`);
const extent = (values) => [
  values.reduce((a, b) => Math.min(a, b), Infinity),
  values.reduce((a, b) => Math.max(a, b), -Infinity),
];

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child != null && child !== false) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** `items` are [class name, text]. */
const legend = (items) =>
  html("p", { class: "legend" }, items.map(([kind, text]) =>
    html("span", {}, html("i", { class: kind }), text)));

const figure = (title, ...content) => html("figure", {}, html("figcaption", {}, title), content);

const badge = (kind) => html("span", { class: `badge ${kind}` }, STATUSES[kind] ?? kind);

const factList = (facts) => html("p", { class: "facts" }, facts.map(([name, value]) =>
  html("span", {}, `${name.replaceAll("_", " ")} `, html("b", {}, String(value)))));

/** Each of `rows` holds the content of its cells. */
const table = (kind, head, rows) => html("div", { class: "scroll" }, html("table", { class: kind },
  html("thead", {}, html("tr", {}, head.map((text) => html("th", { scope: "col" }, text)))),
  html("tbody", {}, rows.map((cells) => html("tr", {}, cells.map((cell) => html("td", {}, cell)))))));

/** A verdict in a chart. Its shape tells it apart without colour, as in the legends. */
function mark(status, x, y, r, title) {
  const d = {
    struck: `M${x} ${y - 1.4 * r}l${1.4 * r} ${1.4 * r}l${-1.4 * r} ${1.4 * r}l${-1.4 * r} ${-1.4 * r}z`,
    excluded: `M${x - r} ${y - r}h${2 * r}v${2 * r}h${-2 * r}z`,
  }[status];
  return svg(d ? "path" : "circle", { class: `dot ${status}`, ...(d ? { d } : { cx: x, cy: y, r }) },
    svg("title", {}, title));
}

function ticks([low, high], wanted, least) {
  const rough = Math.max((high - low) / wanted, least);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((n) => n * power).find((n) => n >= rough * 0.999);
  const result = [];
  for (let n = Math.ceil(low / step - 1e-9); n * step <= high + step * 1e-9; n++) {
    result.push(+(n * step).toPrecision(12));
  }
  return result;
}

/** An empty chart with axes, and the scales that place values in it. */
function axes({ title, width, height, x, y, xText = String, yText = String, xLeast = 1, yLeast = 0 }) {
  const [left, right, top, bottom] = [42, width - 12, 10, height - 22];
  const toX = (value) => left + ((value - x[0]) / (x[1] - x[0])) * (right - left);
  const toY = (value) => bottom - ((value - y[0]) / (y[1] - y[0])) * (bottom - top);
  const chart = svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title },
    ticks(y, 5, yLeast).map((value) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: toY(value), y2: toY(value) }),
      svg("text", { x: left - 6, y: toY(value) + 4, "text-anchor": "end" }, yText(value)),
    ]),
    ticks(x, width / 55, xLeast).map((value) =>
      svg("text", { x: toX(value), y: height - 5, "text-anchor": "middle" }, xText(value))));
  const fromPointer = (event) => {
    const box = chart.getBoundingClientRect();
    const at = ((event.clientX - box.left) / box.width) * width;
    return x[0] + ((at - left) / (right - left)) * (x[1] - x[0]);
  };
  return { chart, toX, toY, top, bottom, fromPointer };
}

/** A fraction for each x. `lines` are {label, kind, points}, and `marks` are rollbacks. */
function lineChart(title, lines, { marks = [], xName = "Round", xText = String, xLeast = 1 } = {}) {
  const points = lines.flatMap((line) => line.points).filter(([, y]) => y != null);
  if (!points.length) return figure(title, html("p", { class: "empty" }, "Nothing to measure."));
  const [low, high] = extent(points.map(([, y]) => y));
  const floor = Math.min(0.9, Math.floor(low * 10) / 10);
  const y = [floor, Math.max(floor + 0.1, Math.ceil(high * 10) / 10)];
  const [first, last] = extent(points.map(([x]) => x));
  const { chart, toX, toY, top, bottom, fromPointer } = axes({
    title, width: 340, height: 210, x: [first, Math.max(last, first + xLeast)], y,
    xText, xLeast, yText: wholePercent,
  });
  for (const x of marks) {
    chart.append(svg("path", { class: "rollback", d: `M${toX(x)} ${top}V${bottom}` }));
  }
  for (const { kind, points: own } of lines.toReversed()) {
    const places = own.filter(([, y]) => y != null).map(([x, y]) => [toX(x), toY(y)]);
    chart.append(svg("polyline", { class: `line ${kind}`, points: places.join(" ") }));
    for (const [cx, cy] of places.length < 8 ? places : []) {
      chart.append(svg("circle", { class: `dot ${kind}`, cx, cy, r: 3 }));
    }
  }
  const cursor = svg("line", { class: "cursor", y1: top, y2: bottom });
  const tip = html("div", { class: "tip", role: "status" });
  chart.append(cursor);
  const places = [...new Set(points.map(([x]) => x))].sort((a, b) => a - b);
  let x = last;
  const pointAt = (wanted) => {
    x = places.reduce((a, b) => (Math.abs(b - wanted) < Math.abs(a - wanted) ? b : a));
    fill(cursor, { x1: toX(x), x2: toX(x) }, []);
    tip.classList.toggle("left", x > (first + last) / 2);
    tip.replaceChildren(
      html("b", {}, `${xName} ${xText(x)}${marks.includes(x) ? ", rolled back" : ""}`),
      legend(lines.map((line) =>
        [line.kind, `${percent(line.points.find(([at]) => at === x)?.[1])} ${line.label}`])));
  };
  fill(chart, {
    tabindex: 0,
    onpointermove: (event) => pointAt(fromPointer(event)),
    onfocus: () => pointAt(x),
    onkeydown: (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (step) pointAt(places[places.indexOf(x) + step] ?? x);
    },
  }, []);
  return figure(title, chart, tip);
}

/** A chart for each of `metrics`, side by side. `series` are {label, kind, points(metric)}. */
function metricCharts(series, { metrics = METRICS, ...options } = {}) {
  const charts = Object.entries(metrics).map(([key, name]) => lineChart(
    options.xName ? `${name} by ${options.xName.toLowerCase()}` : name,
    series.map((each) => ({ ...each, points: each.points(key) })), options));
  const keys = series.map(({ kind, label }) => [kind, label]);
  if (options.marks?.length) keys.push(["rollback", "rolled back"]);
  return [html("div", { class: "charts" }, charts), legend(keys)];
}

const byRound = (curves) => (key) => curves[key].map((value, at) => [at + 1, value]);
