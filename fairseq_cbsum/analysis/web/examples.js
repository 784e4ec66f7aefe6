
// A word that was attended to more than once is underlined, with some room for diffuse attention.
const TWICE = 1.5;

// The example in view: its number, its systems with models, the one whose reading of the article
// is shown, the spans of that reading, and the summary word that a click has kept.
let view = null;

function tint(node, colour, strength) {
  node.style.background = strength > 0.01 ? `rgb(var(--${colour}) / ${strength})` : "";
}

function decoderReading(system) {
  const spans = system.read.map((word) => element("span", {}, [word]));
  const unread = element("span", { class: "unread" }, [system.unread]);
  const rest = system.unread ? "; the grey part is cut off" : "";
  return {
    spans,
    block: element("div", { class: "text", dir: "auto" }, [...spans.flatMap((span) => [span, " "]), unread]),
    remark: `as the decoder of ${system.name} reads it${rest}`,
  };
}

function selectorReading(system) {
  const taken = new Set(system.taken.map(([, passage]) => passage));
  const spans = system.passages.map(([text, score], index) => {
    const span = element("span", taken.has(index) ? { class: "taken" } : {}, [text]);
    if (score === null) return span;
    tint(span, "attention", 0.8 * score);
    return filled(span, { "data-score": score.toFixed(2) }, []);
  });
  return {
    spans,
    block: element("div", { class: "text passages", dir: "auto" }, spans),
    remark: `as the selector of ${system.name} scores it; the underlined sentences are taken`,
  };
}

// Models may split and cut an article differently, so each shows its own reading.
function showReading(system) {
  if (view.reader === system) return;
  const article = byId("article");
  const scrolled = article.scrollTop;
  const { spans, block, remark } = system.taken ? selectorReading(system) : decoderReading(system);
  Object.assign(view, { reader: system, spans });
  article.replaceChildren(block);
  article.scrollTop = scrolled;
  byId("reader").textContent = remark;
}

function showScale(title, colour, most) {
  const scale = element("i", { class: "scale light" });
  scale.style.setProperty("--light", `var(--${colour})`);
  byId("light-key").replaceChildren(`${title}: 0 `, scale, most);
}

function summedAttention(system, steps) {
  const sums = system.read.map(() => 0);
  for (const step of steps) {
    for (const [position, weight] of step.attention) sums[position] += weight / data.attentionSteps;
  }
  return sums;
}

// Show in the article what stands behind the summary's word or sentence `index`, if one is given.
function light(system, index) {
  showReading(system);
  view.index = index;
  for (const node of document.querySelectorAll(".current")) node.classList.remove("current");
  view.words.get(system)[index]?.classList.add("current");
  byId("readout").textContent = "";
  if (system.taken) lightSentence(system, index);
  else lightWord(system, index);
}

function lightSentence(system, index) {
  showScale("selector's score", "attention", " 1");
  if (!system.taken[index]) return;
  const [, passage] = system.taken[index];
  if (passage === null) {
    byId("readout").textContent = "This is not one of the article's sentences.";
    return;
  }
  const scores = system.passages.map(([, score]) => score).filter((score) => score !== null);
  const [, own] = system.passages[passage];
  const rank = 1 + scores.filter((score) => score > own).length;
  view.spans[passage].classList.add("current");
  bringIntoView(view.spans[passage]);
  byId("readout").textContent = `Taken from the article: selector's score ${own.toFixed(2)}, rank ${rank} of ${scores.length}`;
}

// Light up the attention of word `index`, or the coverage before it. Without an index: after all.
function lightWord(system, index) {
  const step = system.steps[index];
  const attention = summedAttention(system, step ? [step] : []);
  const coverage = summedAttention(system, system.steps.slice(0, index));
  const covering = byId("coverage").checked;
  const colour = covering ? "coverage" : "attention";
  view.spans.forEach((span, position) => {
    const weight = (covering ? coverage : attention)[position];
    tint(span, colour, (covering ? 0.6 : 0.8) * Math.sqrt(Math.min(weight, 1)));
    span.classList.toggle("twice", covering && weight > TWICE);
    span.title = weight ? `${colour} ${weight.toFixed(3)}` : "";
  });
  showScale(colour, colour, covering ? ` 1; underlined over ${TWICE}` : " 1");
  if (step) describeWord(system, index, attention);
}

function describeWord(system, index, attention) {
  const step = system.steps[index];
  const word = view.words.get(system)[index];
  const facts = [`p_gen ${step.pGen.toFixed(2)}`, `probability ${step.p.toFixed(2)}`];
  const peak = attention.indexOf(Math.max(...attention));
  if (peak >= 0) {
    facts.push(`attention ${attention[peak].toFixed(2)} on “${system.read[peak]}”`);
    bringIntoView(view.spans[peak]);
  }
  byId("readout").textContent = `“${word.textContent}”: ${facts.join(", ")}`;
}

// Scrolls the article alone: the page has to stay still under the pointer.
function bringIntoView(span) {
  const article = byId("article");
  const top = span.offsetTop - article.scrollTop;
  if (top < 0 || top + span.offsetHeight > article.clientHeight) {
    article.scrollTop = span.offsetTop - Math.max(article.clientHeight - span.offsetHeight, 0) / 2;
  }
}

// Scrolls the page. In a narrow window the article stays at the top, and covers what is under it.
function reveal(node) {
  for (const part of [byId("reading"), node]) part.scrollIntoView({ block: "nearest" });
  const [cover, box] = [byId("reading"), node].map((x) => x.getBoundingClientRect());
  if (box.left < cover.right && box.top < cover.bottom) window.scrollBy(0, box.top - cover.bottom - 8);
}

function pointable(system, text, index) {
  const word = element("span", { class: "word" }, [text]);
  word.addEventListener("pointerenter", () => view.kept || light(system, index));
  word.addEventListener("click", () => {
    view.kept = view.kept === word ? null : word;
    light(system, index);
  });
  return word;
}

function writtenSentences(system) {
  let count = 0;
  const wordSpan = (text) => {
    const step = system.steps[count];
    if (!step) return text;
    const word = pointable(system, text, count++);
    tint(word, step.pGen < 0.5 ? "copied" : "generated", Math.abs(step.pGen - 0.5));
    return word;
  };
  return system.sentences.map((words) => words.flatMap((text) => [wordSpan(text), " "]));
}

function takenSentences(system) {
  return system.taken.map(([text, passage], index) => {
    const sentence = pointable(system, text, index);
    if (passage === null) return [sentence];
    tint(sentence, "copied", 0.2);
    const [, score] = system.passages[passage];
    return [element("span", { class: "score" }, [`taken, ${score.toFixed(2)}`]), " ", sentence];
  });
}

function inspectedSummary(system) {
  const parts = system.taken ? takenSentences(system) : writtenSentences(system);
  const sentences = parts.map((spans) => element("p", { dir: "auto" }, spans));
  const block = element("div", { class: "text", tabindex: 0, "aria-label": system.name }, sentences);
  view.words.set(system, block.querySelectorAll(".word"));
  block.addEventListener("pointerleave", () => view.kept || light(system));
  block.addEventListener("keyup", (event) => {
    if (event.key === "Tab") reveal(block.querySelector(".word") ?? block);
  });
  block.addEventListener("keydown", (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!move || event.altKey || event.metaKey) return;
    event.preventDefault();
    event.stopPropagation();
    const from = view.reader === system ? (view.index ?? -1) : -1;
    const index = Math.min(Math.max(from + move, 0), view.words.get(system).length - 1);
    view.kept = view.words.get(system)[index];
    light(system, index);
    if (view.kept) reveal(view.kept);
  });
  return block;
}

function summaryCard(title, remark, block, kind) {
  const heading = element("h3", {}, [`${title} `, element("span", { class: "faint" }, [remark])]);
  return element("div", { class: `card ${kind}` }, [heading, block]);
}

function showExample(number) {
  const example = data.examples[number];
  if (!example || number === view?.number) return;
  byId("chooser").selectedIndex = number;
  byId("previous").disabled = number === 0;
  byId("next").disabled = number === data.examples.length - 1;
  view = { number, words: new Map(), reader: null, spans: [], kept: null };
  const inspected = example.systems.filter((system) => system.steps ?? system.taken);
  const summaries = example.systems.map((system) => {
    const block = inspected.includes(system) ? inspectedSummary(system) : textBlock(system.text);
    const scores = system.rouge.map((score) => score.toFixed(1)).join(" / ");
    return summaryCard(system.name, scores && `ROUGE ${scores}`, block, "system");
  });
  const recalled = inspected
    .filter((system) => "recalled" in system)
    .map((system) =>
      summaryCard(system.name, "closed-book decoder, from memory", textBlock(system.recalled), "recalled"),
    );
  const references = element("div", { class: "card" }, referenceBlocks(example.references));
  byId("summaries").replaceChildren(...summaries, ...recalled, references);
  for (const node of document.querySelectorAll(".with-model")) node.hidden = !inspected.length;
  for (const node of document.querySelectorAll(".with-decoder")) node.hidden = !inspected.some(({ steps }) => steps);
  if (inspected.length) light(inspected[0]);
  else byId("article").replaceChildren(textBlock(example.article));
  byId("article").scrollTop = 0;
}

// The address names the example, so that Back, a reload and a copied link all lead to it.
function openExample(number) {
  if (!data.examples[number]) return;
  showExample(number);
  history.pushState(number, "", `#${new URLSearchParams({ example: data.examples[number].id })}`);
}

function followAddress() {
  const wanted = new URLSearchParams(location.hash.slice(1)).get("example");
  const named = data.examples.findIndex(({ id }) => id === wanted);
  // The address of a section names no example, so its entry in the history remembers one.
  showExample(named >= 0 ? named : (history.state ?? view?.number ?? 0));
  history.replaceState(view?.number, "");
}

function showExamples() {
  byId("examples").hidden = byId("to-examples").hidden = !data.examples.length;
  const chooser = byId("chooser");
  data.examples.forEach(({ id }, index) => {
    chooser.append(element("option", {}, [`${index + 1} of ${data.examples.length}: ${id}`]));
  });
  const move = (by) => () => openExample(chooser.selectedIndex + by);
  window.addEventListener("popstate", followAddress);
  chooser.addEventListener("change", move(0));
  byId("previous").addEventListener("click", move(-1));
  byId("next").addEventListener("click", move(1));
  byId("coverage").addEventListener("change", () => view?.reader && light(view.reader, view.index));
  onKeys({
    arrowleft: move(-1),
    arrowright: move(1),
    c: () => byId("coverage").click(),
    escape: () => {
      if (!view?.reader) return;
      view.kept = null;
      light(view.reader);
    },
  });
  followAddress();
  if (location.hash.startsWith("#example=")) byId("examples").scrollIntoView();
}
