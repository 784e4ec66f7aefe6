
const storageKey = `cbsum-human-eval-${data.header.study}`;
const size = data.pairs.length;
const blank = () => ({ rater: "", position: 0, answers: Array(size).fill(null) });
let state = stored() ?? blank();

function stored() {
  try {
    const found = JSON.parse(localStorage.getItem(storageKey));
    return found?.answers?.length === size && data.pairs[found.position] ? found : null;
  } catch {
    return null;
  }
}

function save() {
  try {
    localStorage.setItem(storageKey, JSON.stringify(state));
  } catch {
    byId("unsaved").hidden = false;
  }
}

function showPair() {
  const pair = data.pairs[state.position];
  byId("article").replaceChildren(element("h3", {}, ["Article"]), textBlock(pair.article));
  byId("article").scrollTop = 0;
  byId("references").replaceChildren(...referenceBlocks(pair.references));
  for (const side of "AB") {
    const heading = element("h3", {}, [`Summary ${side}`]);
    byId(`summary-${side}`).replaceChildren(heading, textBlock(pair[side]));
  }
  const answered = state.answers.filter(Boolean).length;
  byId("position").textContent = `Pair ${state.position + 1} of ${size}`;
  byId("count").textContent = `${answered} answered`;
  byId("progress").value = answered / size;
  byId("message").textContent = answered === size ? "All done. Please download your answers." : "";
  byId("previous").disabled = state.position === 0;
  byId("next").disabled = state.position === size - 1;
  byId("open").disabled = answered === size;
  byId("rater").value = state.rater;
  for (const button of byId("choices").children) {
    button.setAttribute("aria-pressed", button.dataset.answer === state.answers[state.position]);
  }
}

function goTo(position) {
  state.position = Math.min(Math.max(position, 0), size - 1);
  save();
  showPair();
}

function goToUnanswered() {
  const later = state.answers.indexOf(null, state.position + 1);
  const found = later >= 0 ? later : state.answers.indexOf(null);
  goTo(found >= 0 ? found : state.position);
}

function answer(choice, event) {
  // A held key or a double click would also answer the next pair, unread.
  if (event.repeat || event.detail > 1) return;
  state.answers[state.position] = choice;
  goTo(state.position + 1);
  window.scrollTo(0, 0);
}

function download() {
  const rater = state.rater.trim();
  if (!rater) {
    byId("message").textContent = "Please enter your name first.";
    byId("rater").focus();
    return;
  }
  const text = JSON.stringify({ ...data.header, rater, answers: state.answers }, null, 1);
  const href = URL.createObjectURL(new Blob([`${text}\n`], { type: "application/json" }));
  const name = rater.replace(/[^\p{L}\p{M}\p{N}]+/gu, "-");
  element("a", { href, download: `answers-${name}.json` }).click();
  const open = state.answers.filter((choice) => !choice).length;
  byId("message").textContent = open ? `Downloaded, with ${open} unanswered.` : "Downloaded.";
}

for (const button of byId("choices").children) {
  button.addEventListener("click", (event) => answer(button.dataset.answer, event));
}
byId("previous").addEventListener("click", () => goTo(state.position - 1));
byId("next").addEventListener("click", () => goTo(state.position + 1));
byId("open").addEventListener("click", goToUnanswered);
byId("download").addEventListener("click", download);
byId("restart").addEventListener("click", () => {
  if (!confirm("Erase the name and all answers in this browser?")) return;
  state = blank();
  goTo(0);
});
byId("rater").addEventListener("input", (event) => {
  state.rater = event.target.value;
  save();
});
byId("rater").addEventListener("keydown", (event) => {
  if (event.key === "Enter") event.target.blur();
});
// Without this, a second tab would overwrite the answers of the first.
window.addEventListener("storage", (event) => {
  if (event.key !== storageKey) return;
  state = { ...(stored() ?? state), position: state.position };
  showPair();
});
onKeys({
  a: (event) => answer("A", event),
  b: (event) => answer("B", event),
  t: (event) => answer("tie", event),
  n: goToUnanswered,
  arrowleft: () => goTo(state.position - 1),
  arrowright: () => goTo(state.position + 1),
});
goTo(state.position);
