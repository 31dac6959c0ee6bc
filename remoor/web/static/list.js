// The list of sessions. Only the rows in view exist, so its length costs the page nothing.

import { $, count, element, setCountdown, setState, setText, stateOf, titleOf } from "./show.js";

const ROW_PX = 58;
const SPARE_ROWS = 4;
const KINDS = ["all", "running", "asking", "idle", "hibernated"];

export class SessionList {
  #infos = new Map();
  #shown = [];
  #rows = new Map();
  #kind = "all";
  #selected = null;
  #onSelect;

  constructor(onSelect) {
    this.#onSelect = onSelect;
    for (const kind of KINDS) {
      const button = element("button", "", element("b"), kind[0].toUpperCase() + kind.slice(1));
      button.dataset.tone = kind;
      button.onclick = () => this.#narrow(kind);
      $("kinds").append(button);
    }
    $("filter").oninput = () => this.#narrow(this.#kind);
    $("list").onscroll = () => this.draw();
    new ResizeObserver(() => this.draw()).observe($("list"));
  }

  get keysInView() {
    return [...this.#rows.keys()];
  }

  /** After a whole listing: keeps only these sessions, in this order. */
  keep(keys) {
    const known = this.#infos;
    this.#infos = new Map(keys.filter((key) => known.has(key)).map((key) => [key, known.get(key)]));
    this.#sift();
  }

  /** Takes pairs of a key and its info, which is null if the session has ended. */
  update(pairs) {
    for (const [key, info] of pairs) {
      if (info) this.#infos.set(key, info);
      else this.#infos.delete(key);
    }
    this.#sift();
  }

  select(key) {
    this.#selected = key;
    const top = this.#position() * ROW_PX;
    const list = $("list");
    const least = top + ROW_PX + 12 - list.clientHeight;
    if (top >= 0) list.scrollTop = Math.min(top, Math.max(least, list.scrollTop));
    this.draw();
  }

  move(rows) {
    const to = Math.max(0, Math.min(this.#position() + rows, this.#shown.length - 1));
    if (this.#shown[to]) this.#onSelect(this.#shown[to].key);
  }

  draw() {
    const list = $("list");
    const first = Math.max(0, Math.floor(list.scrollTop / ROW_PX) - SPARE_ROWS);
    const last = Math.ceil((list.scrollTop + list.clientHeight) / ROW_PX) + SPARE_ROWS;
    const stale = this.#rows;
    this.#rows = new Map();
    list.removeAttribute("aria-activedescendant");
    this.#shown.slice(first, last).forEach((info, offset) => {
      const row = stale.get(info.key) ?? this.#makeRow(info.key);
      stale.delete(info.key);
      this.#rows.set(info.key, row);
      this.#fill(row, info, first + offset);
    });
    for (const row of stale.values()) row.remove();
  }

  #position() {
    return this.#shown.findIndex((info) => info.key === this.#selected);
  }

  #narrow(kind) {
    this.#kind = kind;
    $("list").scrollTop = 0;
    this.#sift();
  }

  #sift() {
    const wanted = $("filter").value.trim().toLowerCase();
    const matches = (info) =>
      [info.key, titleOf(info), ...info.names].some((text) => text.toLowerCase().includes(wanted));
    const found = [...this.#infos.values()].filter((info) => !wanted || matches(info));
    for (const button of $("kinds").children) {
      const kind = button.dataset.tone;
      const infos = kind === "all" ? found : found.filter((info) => stateOf(info) === kind);
      if (kind === this.#kind) this.#shown = infos;
      button.ariaPressed = kind === this.#kind;
      button.classList.toggle("none", !infos.length);
      setText(button.firstChild, infos.length.toLocaleString());
    }
    $("rows").style.height = `${this.#shown.length * ROW_PX}px`;
    this.draw();
  }

  #makeRow(key) {
    const name = element("span", "name clip", element("bdi"), element("small"));
    const above = element("div", "", name, element("span", "state"));
    const below = element("div", "", element("span", "why clip"), element("span", "due"));
    const row = element("div", "row", above, below);
    row.role = "option";
    row.style.height = `${ROW_PX - 2}px`;
    row.onclick = () => this.#onSelect(key);
    return $("rows").appendChild(row);
  }

  #fill(row, info, position) {
    const [name, state, why, due] = row.querySelectorAll("span");
    const title = titleOf(info);
    row.id = `row-${position}`;
    row.style.top = `${position * ROW_PX}px`;
    row.title = info.why;
    row.ariaPosInSet = position + 1;
    row.ariaSetSize = this.#shown.length;
    row.ariaSelected = info.key === this.#selected;
    if (info.key === this.#selected) $("list").setAttribute("aria-activedescendant", row.id);
    setText(name.firstChild, title);
    setText(name.lastChild, title === info.key ? "" : info.key);
    setState(state, stateOf(info));
    // The sentence goes on to say what is due, and when. Here the countdown does.
    const reason = info.why.replace(/;[^;]*$/, "");
    setText(why, info.owners ? `${count(info.owners, "owner")} · ${reason}` : reason);
    setCountdown(due, info);
  }
}
