"use strict";

const data = JSON.parse(document.getElementById("data").textContent);

function byId(id) {
  return document.getElementById(id);
}

// Children that are strings become text nodes, so nothing in them is ever read as markup.
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children) node.append(child);
  return node;
}

function element(tag, attributes = {}, children = []) {
  return filled(document.createElement(tag), attributes, children);
}

// A paragraph for each line of the text.
function textBlock(text, attributes = {}) {
  const lines = text.split("\n").filter((line) => line.trim());
  const paragraphs = lines.map((line) => element("p", { dir: "auto" }, [line]));
  return element("div", { class: "text", ...attributes }, paragraphs);
}

function referenceBlocks(references) {
  return references.flatMap((text, index) => [
    element("h3", {}, [references.length > 1 ? `Reference ${index + 1} of ${references.length}` : "Reference"]),
    textBlock(text),
  ]);
}

// Run `actions[key]`, except while the user types or holds a modifier.
function onKeys(actions) {
  document.addEventListener("keydown", (event) => {
    const action = actions[event.key.toLowerCase()];
    const typing = event.target.matches("input[type=text], select");
    if (!action || typing || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action(event);
  });
}

// A clicked button would keep the focus, and Space, pressed to scroll, would click it again.
document.addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
