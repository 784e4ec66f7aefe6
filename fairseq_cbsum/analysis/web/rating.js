
const storageKey = `cbsum-human-eval-${data.header.study}`;
const size = data.pairs.length;
const saved = stored();
// Each rater's answers by name. Those given before a name was typed are under "".
let sheets = saved?.sheets ?? new Map();
let rater = saved?.rater ?? "";
let position = saved?.position ?? 0;

function stored() {
  try {
    const found = JSON.parse(localStorage.getItem(storageKey));
    // A page of version 0.1 kept one rater's answers.
    const sheets = new Map(found.sheets ?? [[found.rater.trim(), found.answers]]);
    const fits = [...sheets.values()].every((answers) => answers.length === size);
    return fits && data.pairs[found.position] ? { ...found, rater: found.rater.trim(), sheets } : null;
  } catch {
    return null;
  }
}

function save() {
  try {
    localStorage.setItem(storageKey, JSON.stringify({ rater, position, sheets: [...sheets] }));
  } catch {
    byId("unsaved").hidden = false;
  }
}

// The rater's own answers, and those that have no name yet.
function answers() {
  return data.pairs.map((_, i) => sheets.get(rater)?.[i] ?? sheets.get("")?.[i] ?? null);
}

function keep(choices) {
  sheets.delete("");
  if (choices.some(Boolean)) sheets.set(rater, choices);
  else sheets.delete(rater);
}

function counted(choices) {
  const count = choices.filter(Boolean).length;
  return `${count} ${count === 1 ? "answer" : "answers"}`;
}

function showPair() {
  const pair = data.pairs[position];
  byId("article").replaceChildren(element("h3", {}, ["Article"]), textBlock(pair.article));
  byId("article").scrollTop = 0;
  byId("references").replaceChildren(...referenceBlocks(pair.references));
  for (const side of "AB") {
    const heading = element("h3", {}, [`Summary ${side}`]);
    byId(`summary-${side}`).replaceChildren(heading, textBlock(pair[side]));
  }
  byId("position").textContent = `Pair ${position + 1} of ${size}`;
  byId("previous").disabled = position === 0;
  byId("next").disabled = position === size - 1;
  showAnswers();
}

function showAnswers() {
  const choices = answers();
  const answered = choices.filter(Boolean).length;
  byId("count").textContent = `${answered} answered`;
  byId("progress").value = answered / size;
  byId("message").textContent = answered === size ? "All done. Please download your answers." : "";
  byId("open").disabled = answered === size;
  for (const button of byId("choices").children) {
    button.setAttribute("aria-pressed", button.dataset.answer === choices[position]);
  }
}

function goTo(wanted) {
  position = Math.min(Math.max(wanted, 0), size - 1);
  save();
  showPair();
}

function goToUnanswered(from = position + 1) {
  const later = answers().indexOf(null, from);
  const found = later >= 0 ? later : answers().indexOf(null);
  goTo(found >= 0 ? found : position);
}

function answer(choice, event) {
  // A held key or a double click would also answer the next pair, unread.
  if (event.repeat || event.detail > 1) return;
  const choices = answers();
  const isRevising = choices[position] && position < size - 1;
  choices[position] = choice;
  keep(choices);
  if (isRevising) goTo(position + 1);
  else goToUnanswered();
  window.scrollTo(0, 0);
  byId("article").focus({ preventScroll: true });
}

function changeRater(name) {
  rater = name.trim();
  // Whoever has answered without a name goes on from the same pair.
  if (sheets.has("")) goTo(position);
  else goToUnanswered(0);
  showOtherRaters();
}

// Whoever only corrects a name has to learn where the answers have gone.
function showOtherRaters() {
  const others = [...sheets].filter(([name]) => name !== rater);
  if (answers().some(Boolean) || !others.length) return;
  const kept = others.map(([name, choices]) => `${counted(choices)} under “${name}”`);
  byId("message").textContent = `Kept in this browser: ${kept.join(", ")}.`;
}

function startOver() {
  const whose = rater ? ` of “${rater}”` : "";
  const others = [...sheets.keys()].some((name) => name && name !== rater);
  const rest = others ? " Other raters' answers are kept." : "";
  if (!confirm(`Erase ${counted(answers())}${whose}? This cannot be undone.${rest}`)) return;
  keep([]);
  rater = byId("rater").value = "";
  goTo(0);
}

function download() {
  if (!rater) {
    byId("message").textContent = "Please enter your name first.";
    byId("rater").focus();
    return;
  }
  const text = JSON.stringify({ ...data.header, rater, answers: answers() }, null, 1);
  const href = URL.createObjectURL(new Blob([`${text}\n`], { type: "application/json" }));
  const name = rater.replace(/[^\p{L}\p{M}\p{N}]+/gu, "-");
  element("a", { href, download: `answers-${name}.json` }).click();
  const open = answers().filter((choice) => !choice).length;
  byId("message").textContent = open ? `Downloaded, with ${open} unanswered.` : "Downloaded.";
}

for (const button of byId("choices").children) {
  button.addEventListener("click", (event) => answer(button.dataset.answer, event));
}
byId("previous").addEventListener("click", () => goTo(position - 1));
byId("next").addEventListener("click", () => goTo(position + 1));
byId("open").addEventListener("click", () => goToUnanswered());
byId("download").addEventListener("click", download);
byId("restart").addEventListener("click", startOver);
byId("rater").addEventListener("input", (event) => changeRater(event.target.value));
byId("rater").addEventListener("change", () => {
  keep(answers());
  save();
});
byId("rater").addEventListener("keydown", (event) => {
  if (event.key === "Enter") event.target.blur();
});
// Without this, a second tab would overwrite the answers of the first.
window.addEventListener("storage", (event) => {
  if (event.key !== storageKey) return;
  sheets = stored()?.sheets ?? sheets;
  showAnswers();
});
onKeys({
  a: (event) => answer("A", event),
  b: (event) => answer("B", event),
  t: (event) => answer("tie", event),
  n: () => goToUnanswered(),
  arrowleft: () => goTo(position - 1),
  arrowright: () => goTo(position + 1),
});
byId("rater").value = rater;
goTo(position);
