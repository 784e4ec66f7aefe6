
function scoreCell({ score, interval, sd, difference, p_randomization, mark, decimals, best }) {
  const shown = (number) => number.toFixed(decimals).replace("-", "−");
  const remarks = [interval.map(shown).join(" to ")];
  if (sd !== undefined) remarks.push(`SD over seeds ${shown(sd)}`);
  if (difference !== undefined) {
    const p = p_randomization < 0.001 ? "p < 0.001" : `p = ${p_randomization.toFixed(3)}`;
    remarks.push(`${difference < 0 ? "" : "+"}${shown(difference)}, ${p}`);
  }
  const lines = remarks.map((remark) => element("div", { class: "faint" }, [remark]));
  if (!mark) return element("td", {}, [element("div", {}, [shown(score)]), ...lines]);
  const isHigher = difference > 0;
  let verdict = isHigher ? "higher" : "lower";
  if (best) verdict = isHigher === (best === "highest") ? "better" : "worse";
  const marked = element("div", { class: `significant ${verdict}` }, [shown(score), mark]);
  const direction = element("div", { class: `faint ${verdict}` }, [`${isHigher ? "▲" : "▼"} ${verdict}`]);
  return element("td", {}, [marked, ...lines, direction]);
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
