
function scoreCell({ score: [value, low, high], sd, test, decimals }) {
  const shown = (number) => number.toFixed(decimals).replace("-", "−");
  const remarks = [`${shown(low)} to ${shown(high)}`];
  if (sd !== null) remarks.push(`SD over seeds ${shown(sd)}`);
  if (test) {
    const p = test.p < 0.001 ? "p < 0.001" : `p = ${test.p.toFixed(3)}`;
    remarks.push(`${test.gain < 0 ? "" : "+"}${shown(test.gain)}, ${p}`);
  }
  const lines = remarks.map((remark) => element("div", { class: "faint" }, [remark]));
  const mark = test?.mark ? { class: "significant", title: "differs significantly" } : {};
  return element("td", {}, [element("div", mark, [shown(value), test?.mark ?? ""]), ...lines]);
}

function scoreTable({ caption, columns, rows }) {
  const header = ["system", ...columns].map((title) => element("th", { scope: "col" }, [title]));
  const body = rows.map(([name, ...cells]) =>
    element("tr", {}, [element("th", { scope: "row" }, [name]), ...cells.map(scoreCell)]),
  );
  const table = element("table", {}, [
    element("caption", {}, [caption]),
    element("thead", {}, [element("tr", {}, header)]),
    element("tbody", {}, body),
  ]);
  return element("div", { class: "card", tabindex: 0 }, [table]);
}

byId("title").textContent = document.title;
byId("note").textContent = data.note;
byId("tables").append(...data.tables.map(scoreTable));
showCurves();
showExamples();
