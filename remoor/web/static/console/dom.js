// Building elements. Users' text only ever becomes text nodes, so it cannot be taken for markup.

import { RemoorError } from "../remoor.js";
import { count, dateAndTime, explain } from "./format.js";

/** A longer text is cut until its user asks for the rest, because layout would be slow. */
export const LONG_TEXT_CHARS = 50_000;
const PAUSE_MS = 600;
const TOAST_MS = 6000;
const pauses = new WeakMap();
let toastTimer;

export const $ = (id) => document.getElementById(id);

/** `element("a.row", { href }, "text")`. The properties are optional; falsy children are left out. */
export function element(tagAndClasses, ...children) {
  const [tag, ...classes] = tagAndClasses.split(".");
  const made = document.createElement(tag);
  if (classes.length) made.className = classes.join(" ");
  if (children[0]?.constructor === Object) Object.assign(made, children.shift());
  made.append(...children.filter(Boolean));
  return made;
}

/** Fills `parent` from a template, and returns the copy's elements by their ids. */
export function mount(parent, template) {
  parent.replaceChildren($(template).content.cloneNode(true));
  return Object.fromEntries([...parent.querySelectorAll("[id]")].map((node) => [node.id, node]));
}

/** Leaves equal text alone, so that a selection in it survives. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Replaces the children only if `basis` has changed, so that focus and selections survive. */
export function redraw(node, basis, makeChildren) {
  const text = JSON.stringify(basis);
  if (node.drawnFrom === text) return;
  node.drawnFrom = text;
  node.replaceChildren(...makeChildren().filter(Boolean));
}

/** The tone picks a colour: see base.css. */
export function withTone(node, tone) {
  node.dataset.tone = tone;
  return node;
}

export function setState(node, state, label = state.replace("_", " ")) {
  setText(withTone(node, state), label);
}

export function longText(tagAndClasses, text) {
  const node = element(tagAndClasses, text.slice(0, LONG_TEXT_CHARS));
  if (text.length > LONG_TEXT_CHARS) {
    const label = `Show all ${count(text.length, "character")}`;
    node.append(
      element("button.more", { type: "button", onclick: () => setText(node, text) }, label),
    );
  }
  return node;
}

export const time = (unix) =>
  element("time", { title: new Date(unix * 1000).toString() }, dateAndTime(unix));

/**
 * Has a button run `action` once for each deliberate press. The second click of a double click and
 * a held key do nothing, because by then the button under the pointer may mean something else.
 */
export function onPress(button, action) {
  button.type = "button";
  button.onkeydown = (event) =>
    void (event.repeat && event.key === "Enter" && event.preventDefault());
  button.onclick = (event) => void (event.detail < 2 && !button.ariaDisabled && action());
  return button;
}

/** Has an `onPress` button ignore clicks for a moment, as it has just moved or changed its target. */
export function pause(button) {
  button.ariaDisabled = "true";
  clearTimeout(pauses.get(button));
  const resume = () => (button.ariaDisabled = null);
  pauses.set(button, setTimeout(resume, PAUSE_MS));
}

export function toastError(error) {
  toast(explain(error));
  if (!(error instanceof RemoorError)) reportError(error); // A bug belongs in the browser's log.
}

export function toast(text) {
  Object.assign($("toast"), { textContent: text, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("toast").hidden = true), TOAST_MS);
}
