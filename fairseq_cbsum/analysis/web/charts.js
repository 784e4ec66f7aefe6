
// Okabe and Ito's palette, which stays distinct under colour blindness.
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#999"];
// In pixels. A chart is drawn at the width that it has, since scaling it would shrink its labels.
const PLOT = { height: 200, left: 50, margin: 18, top: 10, bottom: 176 };

function logColour(index) {
  return COLOURS[index] ?? `hsl(${(index * 137.5) % 360} 55% 50%)`;
}

function shape(tag, attributes = {}, children = []) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// Round ticks that span the values, and the map from a value to a place between `from` and `to`.
function axis(values, from, to, steps, leastStep = 0) {
  const low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b));
  const rough = Math.max((high - low || Math.abs(high) || 1) / steps, leastStep);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.floor(low / step);
  const count = Math.max(Math.ceil(high / step) - first, 1);
  return {
    ticks: Array.from({ length: count + 1 }, (_, i) => (first + i) * step),
    place: (value) => from + ((value / step - first) / count) * (to - from),
  };
}

function drawAxes(x, y, right) {
  const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });
  const label = (tick, at) => shape("text", at, [short.format(tick)]);
  return [
    ...y.ticks.flatMap((tick) => [
      shape("path", { class: "grid", d: `M${PLOT.left} ${y.place(tick)}H${right}` }),
      label(tick, { x: PLOT.left - 6, y: y.place(tick) + 4, "text-anchor": "end" }),
    ]),
    ...x.ticks.map((tick) =>
      label(tick, { x: x.place(tick), y: PLOT.bottom + 18, "text-anchor": "middle" }),
    ),
  ];
}

function drawLine(line, marks) {
  const colour = logColour(line.log);
  const path = shape("polyline", {
    points: marks.map((mark) => `${mark.x},${mark.y}`).join(" "),
    fill: "none",
    stroke: colour,
    "stroke-width": line.training ? 1.5 : 1,
    "stroke-dasharray": line.training ? "none" : "3 3",
  });
  const dotted = line.training && marks.length > 1 ? [] : marks;
  const r = line.training || marks.length > 40 ? 1.5 : 3;
  return [path, ...dotted.map((mark) => shape("circle", { cx: mark.x, cy: mark.y, r, fill: colour }))];
}

// Besides the points that the report has averaged, a figure of training is fairseq's mean of the
// updates since the figure before it.
function describePoint(line, index) {
  const [update, value, first] = line.points[index];
  const previous = line.points[index - 1]?.[0];
  const from = line.training && previous !== undefined ? previous + 1 : first;
  const shown = (number) => number.toLocaleString("en");
  if (from < update) return `mean ${value} of updates ${shown(from)} to ${shown(update)}`;
  if (line.training && index === 0 && update > 1) return `mean ${value} up to ${shown(update)}`;
  return `${value} at ${shown(update)}`;
}

// Draws into `plot`, and returns each line's points with their places and their figures.
function drawPlot(plot, chart) {
  const right = plot.getBoundingClientRect().width - PLOT.margin;
  const points = chart.lines.flatMap((line) => line.points);
  const steps = Math.min(Math.max(Math.floor((right - PLOT.left) / 60), 2), 6);
  const x = axis([0, ...points.map(([update]) => update)], PLOT.left, right, steps, 1);
  const y = axis(points.map(([, value]) => value), PLOT.bottom, PLOT.top, 5);
  const marks = chart.lines.map((line) =>
    line.points.map(([update, value], index) => ({
      x: x.place(update),
      y: y.place(value),
      text: `${data.logs[line.log].name}, ${line.split}: ${describePoint(line, index)}`,
    })),
  );
  const lines = chart.lines.flatMap((line, i) => drawLine(line, marks[i]));
  plot.replaceChildren(...drawAxes(x, y, right), ...lines);
  return marks;
}

function nearest(marks, distance) {
  return marks.reduce((a, b) => (distance(b) < distance(a) ? b : a));
}

function drawChart(chart) {
  const plot = shape("svg", { height: PLOT.height, tabindex: 0, role: "application", "aria-label": chart.title });
  const cursor = shape("circle", { class: "cursor", r: 5 });
  const readout = element("p", { class: "faint", role: "status" });
  let marks = [];
  let chosen = null;

  function choose(mark) {
    const line = marks.findIndex((points) => points.includes(mark));
    chosen = { line, index: marks[line].indexOf(mark) };
    plot.append(filled(cursor, { cx: mark.x, cy: mark.y }, []));
    readout.textContent = mark.text;
  }

  function point(event) {
    const { left, top } = plot.getBoundingClientRect();
    choose(nearest(marks.flat(), ({ x, y }) => Math.hypot(left + x - event.clientX, top + y - event.clientY)));
  }

  new ResizeObserver(() => {
    marks = drawPlot(plot, chart);
    if (chosen) choose(marks[chosen.line][chosen.index]);
  }).observe(plot);
  plot.addEventListener("pointerdown", point);
  plot.addEventListener("pointermove", point);
  plot.addEventListener("focus", () => chosen || choose(marks[0][0]));
  plot.addEventListener("keydown", (event) => {
    const { line, index } = chosen;
    const onLine = (by) => nearest(marks.at((line + by) % marks.length), ({ x }) => Math.abs(x - marks[line][index].x));
    const mark = {
      ArrowLeft: marks[line][Math.max(index - 1, 0)],
      ArrowRight: marks[line][index + 1] ?? marks[line][index],
      Home: marks[line][0],
      End: marks[line].at(-1),
      ArrowUp: onLine(-1),
      ArrowDown: onLine(1),
    }[event.key];
    if (!mark || event.altKey || event.metaKey) return;
    event.preventDefault();
    event.stopPropagation();
    choose(mark);
  });
  return element("div", { class: "card" }, [element("h3", {}, [chart.title]), plot, readout]);
}

function showCurves() {
  byId("curves").hidden = byId("to-curves").hidden = !data.charts.length;
  byId("charts").append(...data.charts.map(drawChart));
  data.logs.forEach(({ name, notFinite }, index) => {
    const swatch = element("i", { class: "swatch" });
    swatch.style.background = logColour(index);
    const gaps = notFinite ? [element("b", { class: "worse" }, [` NaN or infinite figures: ${notFinite}`])] : [];
    byId("legend").append(element("span", { class: "faint" }, [swatch, name, ...gaps]));
  });
}
