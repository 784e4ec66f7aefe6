
// Each rater's sheet of answers is stored under a key of its own, so that tabs never overwrite each
// other. No sheet is ever erased. A renamed one leaves its new name behind, for other tabs to follow.

const STUDY = `cbsum-human-eval-${data.header.study}`;
const SHEET = `${STUDY}/`;
const size = data.pairs.length;
// What the browser has refused to store.
const unsaved = new Map();

function stored(storage, key) {
  try {
    return JSON.parse(window[storage].getItem(key));
  } catch {
    return null;
  }
}

function store(storage, key, value) {
  try {
    window[storage].setItem(key, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}

function storedNames() {
  try {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(SHEET));
    return keys.map((key) => key.slice(SHEET.length));
  } catch {
    return [];
  }
}

// Pages of version 0.1 kept all raters, or a single one, under one key. It is read and left as it is.
function version01() {
  const { rater = "", position = 0, answers, sheets } = stored("localStorage", STUDY) ?? {};
  return { rater: rater.trim(), position, sheets: new Map(sheets ?? [[rater.trim(), answers]]) };
}

function entry(name) {
  const found = unsaved.get(name) ?? stored("localStorage", SHEET + name);
  return found ?? { answers: version01().sheets.get(name) };
}

// `downloadedAs` has each name under which the sheet has been downloaded.
function readSheet(name) {
  const { answers, downloadedAs = [] } = name === null ? {} : entry(name);
  return { answers: data.pairs.map((_, i) => answers?.[i] ?? null), downloadedAs };
}

function writeSheet(name, sheet) {
  if (store("localStorage", SHEET + name, sheet)) unsaved.delete(name);
  else unsaved.set(name, sheet);
}

function renameSheet(name, renamed) {
  writeSheet(renamed, readSheet(name));
  // The stored answers stay until their copy is stored too.
  if (unsaved.has(renamed)) unsaved.set(name, { renamed });
  else writeSheet(name, { renamed });
}

function presentName(name) {
  const renamed = name === null ? null : entry(name).renamed;
  return renamed ? presentName(renamed) : name;
}

function countAnswers(name) {
  return readSheet(name).answers.filter(Boolean).length;
}

// The names that have answers. Version 0.1 took answers without a name, which are under "".
function raters() {
  const names = new Set([...version01().sheets.keys(), ...storedNames(), ...unsaved.keys()]);
  return [...names].filter(countAnswers).sort();
}
