// The keyboard's shortcuts. index.html lists them for the user.

import { createSession } from "./actions.js";
import { INBOX, LIST, go } from "./address.js";
import { $ } from "./dom.js";

const ROWS_BY_KEY = {
  ...{ ArrowDown: 1, PageDown: 10, End: Infinity },
  ...{ ArrowUp: -1, PageUp: -10, Home: -Infinity },
};

export function onKey(app, event) {
  const { key, target, repeat } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.defaultPrevented || document.querySelector("dialog[open]")) return;
  const isInList = $("rows").contains(target);
  if (key === "Escape") toList(() => app.list.focus());
  else if (target === $("filter") && ["Enter", "ArrowDown"].includes(key)) app.list.focusResults();
  else if (target.matches("input, textarea, select")) return;
  else if (isInList && key in ROWS_BY_KEY) app.list.move(ROWS_BY_KEY[key], repeat);
  else if (key === "j" || key === "k") app.list.move(key === "j" ? 1 : -1, repeat);
  else if (isInList && key === "Enter" && target.hash) open(app, target.hash);
  else if (key === "i") app.view?.focus();
  else if (key === "/") toList(() => ($("filter").focus(), $("filter").select()));
  else if (key === "n") createSession(app);
  else if (key === "q") go(INBOX);
  else return;
  event.preventDefault();
}

/** A narrow screen has no room for the list beside a session. */
function toList(then) {
  if (!$("rows").checkVisibility()) go(LIST);
  then();
}

function open(app, address) {
  go(address);
  app.view.focus();
}
