
function scoreCell({ score: [value, low, high], sd, test }) {
  const remarks = [`${low.toFixed(2)} to ${high.toFixed(2)}`];
  if (sd !== null) remarks.push(`SD over seeds ${sd.toFixed(2)}`);
  if (test) {
    const p = test.p < 0.001 ? "p < 0.001" : `p = ${test.p.toFixed(3)}`;
    remarks.push(`${test.gain < 0 ? "−" : "+"}${Math.abs(test.gain).toFixed(2)}, ${p}`);
  }
  const lines = remarks.map((remark) => element("div", { class: "faint" }, [remark]));
  return element("td", {}, [element("div", {}, [value.toFixed(2)]), ...lines]);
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
  return element("div", { class: "card" }, [table]);
}

byId("title").textContent = document.title;
byId("note").textContent = data.note;
byId("tables").append(...data.tables.map(scoreTable));
showCurves();
showExamples();
