
// What this tab keeps across a reload. `rater` is null until there is a name. `isGuest` holds from
// typing a name that has answers until the first vote: those answers may be a namesake's.
const tab = stored("sessionStorage", STUDY) ?? firstVisit();
// Whether the rater changed between the press of a button and its release.
let hasSwitched = false;

function firstVisit() {
  const { rater, position } = version01();
  const goesOn = countAnswers(rater) > 0 && !storedNames().length;
  return goesOn ? { rater, position } : { rater: null, position: 0 };
}

function answers() {
  return readSheet(tab.rater).answers;
}

function counted(name) {
  const count = countAnswers(name);
  return `${count} ${count === 1 ? "answer" : "answers"}`;
}

function say(text) {
  byId("message").textContent = text;
}

function showPair() {
  const pair = data.pairs[tab.position];
  byId("article").replaceChildren(element("h3", {}, ["Article"]), textBlock(pair.article));
  byId("references").replaceChildren(...referenceBlocks(pair.references));
  for (const side of "AB") {
    const heading = element("h3", {}, [`Summary ${side}`]);
    byId(`summary-${side}`).replaceChildren(heading, textBlock(pair[side]));
  }
  for (const card of document.querySelectorAll("main .card")) card.scrollTop = 0;
  byId("position").textContent = `Pair ${tab.position + 1} of ${size}`;
  byId("previous").disabled = tab.position === 0;
  byId("next").disabled = tab.position === size - 1;
}

function raterButton(name) {
  const label = name ? `Go on as “${name}” (${counted(name)})` : `${counted(name)} without a name`;
  const button = element("button", {}, [label]);
  button.addEventListener("click", () => become(name));
  return button;
}

function showAnswers() {
  store("sessionStorage", STUDY, tab);
  const answered = countAnswers(tab.rater);
  const chosen = answers()[tab.position];
  byId("count").textContent = `${answered} answered`;
  byId("progress").value = answered / size;
  byId("open").disabled = answered === size;
  byId("unsaved").hidden = !unsaved.size;
  byId("rater").classList.toggle("wanted", !tab.rater);
  document.body.classList.toggle("begun", Boolean(tab.rater));
  const offered = tab.rater ? [] : raters().filter((name) => name !== tab.rater);
  byId("raters").replaceChildren(...offered.map(raterButton));
  for (const button of byId("choices").children) {
    button.setAttribute("aria-pressed", button.dataset.answer === chosen);
  }
  if (!tab.rater) say("Please enter your name first.");
  else say(answered === size ? "All done. Please download your answers." : "");
}

function goTo(wanted) {
  tab.position = Math.min(Math.max(wanted, 0), size - 1);
  showPair();
  showAnswers();
}

function goToUnanswered(from = tab.position + 1) {
  const later = answers().indexOf(null, from);
  const found = later >= 0 ? later : answers().indexOf(null);
  goTo(found >= 0 ? found : tab.position);
}

function askForName() {
  showAnswers();
  byId("rater").focus();
}

function answer(choice, event) {
  // A held key or a double click would also answer the next pair, unread.
  if (event.repeat || event.detail > 1) return;
  if (!tab.rater) return askForName();
  followRenaming();
  const sheet = readSheet(tab.rater);
  const isRevising = sheet.answers[tab.position] && tab.position < size - 1;
  sheet.answers[tab.position] = choice;
  writeSheet(tab.rater, sheet);
  tab.isGuest = false;
  if (isRevising) goTo(tab.position + 1);
  else goToUnanswered();
  window.scrollTo(0, 0);
  byId("article").focus({ preventScroll: true });
}

function setRater(name, isGuest = false) {
  Object.assign(tab, { rater: name, isGuest });
  byId("rater").value = name ?? "";
}

function followRenaming() {
  const name = presentName(tab.rater);
  if (name !== tab.rater) setRater(name, tab.isGuest);
}

function become(name, isGuest = false) {
  setRater(name, isGuest);
  hasSwitched = true;
  goToUnanswered(0);
}

// Two sheets are never merged: a name that has answers opens them, and any other name renames.
function changeName(typed) {
  const before = tab.rater;
  const name = typed.trim().normalize();
  if (!name || name === before) return setRater(before, tab.isGuest);
  // `tally` takes names that differ only in case for one rater.
  const alike = raters().filter((other) => other !== before && other.toLowerCase() === name.toLowerCase());
  const known = alike.includes(name) ? name : alike[0];
  const left = countAnswers(before) ? ` “${before || "no name"}” keeps ${counted(before)}.` : "";
  if (known) {
    become(known, true);
    say(`“${known}” already has ${counted(known)}. If that is not you, enter another name.${left}`);
  } else if (left && !tab.isGuest) {
    renameSheet(before, name);
    setRater(name);
    showAnswers();
    const undo = before ? ` If you are someone else, enter “${before}” again and press “New rater”.` : "";
    say(`Renamed, with ${counted(name)}.${undo}`);
  } else {
    // The name may have been left behind by a renaming, which this rater must not follow.
    if (presentName(name) !== name) writeSheet(name, {});
    if (left) become(name);
    else setRater(name);
    showAnswers();
    say(left.trim());
  }
}

function download() {
  if (!tab.rater) return askForName();
  const { rater } = tab;
  const sheet = readSheet(rater);
  const open = size - countAnswers(rater);
  if (open === size) return say("There are no answers to download yet.");
  // With these names `tally` does not count an earlier download as a second rater.
  const formerly = sheet.downloadedAs.filter((name) => name !== rater);
  const file = { ...data.header, rater, answers: sheet.answers };
  if (formerly.length) file.formerly = formerly;
  const blob = new Blob([`${JSON.stringify(file, null, 1)}\n`], { type: "application/json" });
  const name = rater.replace(/[^\p{L}\p{M}\p{N}]+/gu, "-");
  element("a", { href: URL.createObjectURL(blob), download: `answers-${name}.json` }).click();
  writeSheet(rater, { ...sheet, downloadedAs: [...formerly, rater] });
  say(open ? `Downloaded, with ${open} unanswered.` : "Downloaded.");
}

for (const button of byId("choices").children) {
  // Leaving the name's field by this click may open another rater's pair, which nobody has read.
  button.addEventListener("pointerdown", () => (hasSwitched = false));
  button.addEventListener("click", (event) => {
    if (!(event.detail && hasSwitched)) answer(button.dataset.answer, event);
  });
}
byId("previous").addEventListener("click", () => goTo(tab.position - 1));
byId("next").addEventListener("click", () => goTo(tab.position + 1));
byId("open").addEventListener("click", () => goToUnanswered());
byId("download").addEventListener("click", download);
byId("restart").addEventListener("click", () => {
  become(null);
  askForName();
});
byId("rater").addEventListener("change", (event) => changeName(event.target.value));
byId("rater").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.isComposing) event.target.blur();
});
window.addEventListener("storage", () => {
  followRenaming();
  showAnswers();
});
window.addEventListener("beforeunload", (event) => unsaved.size && event.preventDefault());
onKeys({
  a: (event) => answer("A", event),
  b: (event) => answer("B", event),
  t: (event) => answer("tie", event),
  n: () => goToUnanswered(),
  arrowleft: () => goTo(tab.position - 1),
  arrowright: () => goTo(tab.position + 1),
});
setRater(presentName(tab.rater), tab.isGuest);
goTo(tab.position);
