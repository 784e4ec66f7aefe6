
// Okabe and Ito's palette, which stays distinct under colour blindness.
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#999"];
const PLOT = { width: 320, height: 190, left: 42, right: 306, top: 8, bottom: 168 };

function logColour(index) {
  return COLOURS[index] ?? `hsl(${(index * 137.5) % 360} 55% 50%)`;
}

function shape(tag, attributes = {}, children = []) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// Round ticks that span the values, and the map from a value to a place between `from` and `to`.
function axis(values, from, to, leastStep = 0) {
  const low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b));
  const rough = Math.max((high - low || Math.abs(high) || 1) / 5, leastStep);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.floor(low / step);
  const count = Math.max(Math.ceil(high / step) - first, 1);
  return {
    ticks: Array.from({ length: count + 1 }, (_, i) => (first + i) * step),
    place: (value) => from + ((value / step - first) / count) * (to - from),
  };
}

function drawAxes(x, y) {
  const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });
  const label = (tick, at) => shape("text", at, [short.format(tick)]);
  return [
    ...y.ticks.flatMap((tick) => [
      shape("path", { class: "grid", d: `M${PLOT.left} ${y.place(tick)}H${PLOT.right}` }),
      label(tick, { x: PLOT.left - 6, y: y.place(tick) + 4, "text-anchor": "end" }),
    ]),
    ...x.ticks.map((tick) =>
      label(tick, { x: x.place(tick), y: PLOT.bottom + 16, "text-anchor": "middle" }),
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

function drawChart(chart) {
  const points = chart.lines.flatMap((line) => line.points);
  const x = axis([0, ...points.map(([update]) => update)], PLOT.left, PLOT.right, 1);
  const y = axis(points.map(([, value]) => value), PLOT.bottom, PLOT.top);
  const marks = chart.lines.map((line) =>
    line.points.map(([update, value]) => ({
      x: x.place(update),
      y: y.place(value),
      text: `${data.logs[line.log]}, ${line.split}: ${value} at ${update.toLocaleString("en")}`,
    })),
  );
  const cursor = shape("circle", { class: "cursor", r: 0 });
  const readout = element("p", { class: "faint" });
  const plot = shape(
    "svg",
    { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": chart.title },
    [...drawAxes(x, y), ...chart.lines.flatMap((line, i) => drawLine(line, marks[i])), cursor],
  );
  plot.addEventListener("pointermove", (event) => {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(plot.getScreenCTM().inverse());
    const distance = (mark) => Math.hypot(mark.x - at.x, mark.y - at.y);
    const nearest = marks.flat().reduce((a, b) => (distance(b) < distance(a) ? b : a));
    filled(cursor, { cx: nearest.x, cy: nearest.y, r: 5 }, []);
    readout.textContent = nearest.text;
  });
  return element("div", { class: "card" }, [element("h3", {}, [chart.title]), plot, readout]);
}

function showCurves() {
  byId("curves").hidden = byId("to-curves").hidden = !data.charts.length;
  byId("charts").append(...data.charts.map(drawChart));
  data.logs.forEach((name, index) => {
    const swatch = element("i", { class: "swatch" });
    swatch.style.background = logColour(index);
    byId("legend").append(element("span", { class: "faint" }, [swatch, name]));
  });
}
