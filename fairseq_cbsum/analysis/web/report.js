
function scoreCell({ score: [value, low, high], sd, test, decimals, best }) {
  const shown = (number) => number.toFixed(decimals).replace("-", "−");
  const remarks = [`${shown(low)} to ${shown(high)}`];
  if (sd !== null) remarks.push(`SD over seeds ${shown(sd)}`);
  if (test) {
    const p = test.p < 0.001 ? "p < 0.001" : `p = ${test.p.toFixed(3)}`;
    remarks.push(`${test.gain < 0 ? "" : "+"}${shown(test.gain)}, ${p}`);
  }
  const lines = remarks.map((remark) => element("div", { class: "faint" }, [remark]));
  if (!test?.mark) return element("td", {}, [element("div", {}, [shown(value)]), ...lines]);
  const isHigher = test.gain > 0;
  let verdict = isHigher ? "higher" : "lower";
  if (best) verdict = isHigher === (best === "highest") ? "better" : "worse";
  const score = element("div", { class: `significant ${verdict}` }, [shown(value), test.mark]);
  const direction = element("div", { class: `faint ${verdict}` }, [`${isHigher ? "▲" : "▼"} ${verdict}`]);
  return element("td", {}, [score, ...lines, direction]);
}

function scoreTable({ caption, columns, rows }) {
  const header = ["system", ...columns].map((title) => element("th", { scope: "col" }, [title]));
  const body = rows.map(([name, ...cells]) =>
    element("tr", {}, [element("th", { scope: "row" }, [name]), ...cells.map(scoreCell)]),
  );
  const table = element("table", { "aria-label": caption }, [
    element("thead", {}, [element("tr", {}, header)]),
    element("tbody", {}, body),
  ]);
  const region = element("div", { tabindex: 0, role: "region", "aria-label": caption }, [table]);
  // Here the arrows scroll the table, and do not change the example.
  region.addEventListener("keydown", (event) => event.key.startsWith("Arrow") && event.stopPropagation());
  return element("div", { class: "card" }, [element("h3", {}, [caption]), region]);
}

byId("title").textContent = document.title;
byId("note").textContent = data.note;
byId("tables").append(...data.tables.map(scoreTable));
showCurves();
showExamples();
