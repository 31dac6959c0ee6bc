// One page of sessions. Neither the requests nor the rows depend on how many there are in all.

import { addressOf, go } from "./address.js";
import { $, element, setState, setText } from "./dom.js";
import { ago, count, stateOf, titleOf } from "./format.js";
import { Pager } from "./pager.js";
import { Poller } from "./poller.js";

const PAGE = 50;
const REFRESH_MS = 1000;
/** The supervisor finds keys by their start. Any other text is looked for in this many sessions. */
const SEARCHED = 500;
const MAX_MATCHES = 20;
/** The states are counted, and a page of an unindexed state is picked, from this many sessions. */
const SCANNED = 200;
/** To fill a page with sessions in one of these states, the supervisor might read all that it has. */
const UNINDEXED_STATES = ["idle", "hibernated"];
const RECOUNT_MS = 5000;
/** Rows keep their places for this long after the user has moved among them. */
const STILL_MS = 1500;

export class SessionList {
  #app;
  #poller;
  #pager = new Pager($("list-pager"), () => this.#reload());
  #rows = new Map();
  #selected = "";
  #recent = null;
  #stillUntil = 0;
  #onLoaded = null;

  constructor(app) {
    this.#app = app;
    this.#poller = new Poller(app, app.signal, REFRESH_MS, () => this.#refresh());
    new Poller(app, app.signal, RECOUNT_MS, () => this.#countStates());
    $("search").onsubmit = (event) => event.preventDefault();
    $("search").oninput = () => (this.#pager.restart(), this.#reload());
    $("rows").onpointermove = () => this.#holdStill();
  }

  select(key) {
    this.#selected = key;
    for (const [each, row] of this.#rows) row.ariaCurrent = each === key ? "true" : null;
    this.#setTabStop();
  }

  /** Gives the focus to a session's row, if that is on this page, and else to the first. */
  focus(key = this.#selected) {
    const focused = $("rows").querySelector(":focus");
    (this.#rows.get(key) ?? focused ?? $("rows").firstElementChild ?? $("rows")).focus();
  }

  /** Goes to the first row, as soon as the rows are those for what has been typed. */
  focusResults() {
    this.#onLoaded = () => document.activeElement === $("filter") && this.move(-Infinity);
    this.#poller.soon();
  }

  /** Moves the focus by some rows. It also opens that session, unless that would hide the list. */
  move(by, replace = false) {
    const rows = [...$("rows").children];
    const focused = rows.indexOf(document.activeElement);
    const from = focused >= 0 ? focused : rows.indexOf(this.#rows.get(this.#selected));
    const row = rows[Math.max(0, Math.min(from + by, rows.length - 1))];
    if (!row) return;
    this.#holdStill();
    row.focus();
    if ($("pane").checkVisibility()) go(row.hash, { replace });
  }

  #holdStill() {
    this.#stillUntil = performance.now() + STILL_MS;
  }

  #reload() {
    $("rows").ariaBusy = "true";
    this.#poller.soon();
  }

  async #refresh() {
    const [prefix, order] = [$("filter").value, $("order").value];
    const state = new FormData($("search")).get("state") || null;
    const page = await this.#pager.fetch(async (after) => {
      const infos = await fetchPage(this.#app.client, state, { after, prefix, order });
      if (after === null) infos.push(...(await this.#otherMatches(prefix, state)));
      return infos;
    });
    if (!page || this.#app.signal.aborted) return;
    if (!prefix && !state && this.#pager.isFirst && !page.next) showCounts(page);
    const isNewPage = $("rows").ariaBusy === "true";
    this.#draw(page, !isNewPage && performance.now() < this.#stillUntil);
    $("rows").ariaBusy = null;
    if (isNewPage) $("list").scrollTop = 0;
    const isSearching = Boolean(prefix) && !this.#recent?.sessions;
    setText($("list-note"), isSearching ? "Searching…" : note(page, prefix, state));
    if (isSearching && !page.length) return;
    this.#onLoaded?.();
    this.#onLoaded = null;
  }

  async #countStates() {
    const infos = await this.#app.client.sessions({ order: "recent", limit: SCANNED });
    if (!this.#app.signal.aborted) showCounts(infos);
  }

  /** The recent sessions that have `text` in their key, title or names, once those are known. */
  async #otherMatches(text, state) {
    if (!text) this.#recent = null;
    else if (!this.#recent) this.#listRecent();
    const matches = (this.#recent?.sessions ?? [])
      .filter(({ key, words }) => !key.startsWith(text) && words.includes(text.toLowerCase()))
      .slice(0, MAX_MATCHES);
    const infos = await Promise.all(matches.map(({ key }) => inspect(this.#app.client, key)));
    return infos.filter((info) => info && (!state || info.state === state));
  }

  /** This takes several requests, so it is done once for a search, and no refresh waits for it. */
  async #listRecent() {
    const recent = (this.#recent = {});
    try {
      const infos = await this.#app.client.sessions({ order: "recent", limit: SEARCHED });
      recent.sessions = infos.map((info) => ({
        key: info.key,
        words: [info.key, titleOf(info), ...info.names].join("\n").toLowerCase(),
      }));
      this.#poller.soon();
    } catch {
      if (this.#recent === recent) this.#recent = null; // The next refresh tries again.
    }
  }

  #draw(infos, keepPlaces) {
    const list = $("rows");
    const focused = list.contains(document.activeElement) && document.activeElement;
    const known = this.#rows;
    if (keepPlaces && infos.length) {
      for (const info of infos) if (known.has(info.key)) fill(known.get(info.key), info);
      return;
    }
    this.#rows = new Map(
      infos.map((info) => [info.key, fill(known.get(info.key) ?? row(info), info)]),
    );
    for (const [key, each] of known) if (!this.#rows.has(key)) each.remove();
    [...this.#rows.values()].forEach((each, place) => {
      if (list.children[place] !== each) list.insertBefore(each, list.children[place] ?? null);
    });
    this.select(this.#selected);
    if (!focused || focused === document.activeElement) return;
    (focused.isConnected ? focused : list).focus({ preventScroll: true });
  }

  /** Tab stops at one row, and the arrows reach the others. */
  #setTabStop() {
    const stop = this.#rows.get(this.#selected) ?? $("rows").firstElementChild;
    for (const each of this.#rows.values()) each.tabIndex = each === stop ? 0 : -1;
  }
}

/** Resolves to null if no session has the key. */
export const inspect = (client, key) =>
  client.inspect(key).catch((error) => (error.code === "not_found" ? null : Promise.reject(error)));

async function fetchPage(client, state, selection) {
  if (!UNINDEXED_STATES.includes(state))
    return client.sessions({ ...selection, state, limit: PAGE });
  const infos = await client.sessions({ ...selection, limit: SCANNED });
  const matches = infos.filter((info) => info.state === state);
  return Object.assign(matches, { next: infos.next });
}

/** If there are more sessions than these, each count has a plus sign. */
function showCounts(infos) {
  for (const { value: state, nextElementSibling: total } of $("states").querySelectorAll("input")) {
    const found = infos.filter((info) => !state || info.state === state).length;
    setText(total, found ? `${found}${infos.next ? "+" : ""}` : "");
  }
}

function note(page, text, state) {
  const none = text || state ? "No session matches." : "There are no sessions yet.";
  const more = `This page has the ${state} ones among ${SCANNED} sessions. Next looks further.`;
  const how = `Keys are found by their start, and other text among the ${SEARCHED} last active.`;
  const isPartial = UNINDEXED_STATES.includes(state) && page.next;
  return [isPartial ? more : !page.length && none, text && how].filter(Boolean).join(" ");
}

function row({ key }) {
  const above = element("div", element("bdi.name.clip"), element("span.state"));
  const below = element("div", element("bdi.about.clip"), element("span.when"));
  return element("a.row", { href: addressOf(key) }, above, below);
}

function fill(row, info) {
  const [name, state, about, when] = row.querySelectorAll("bdi, span");
  const facts = [
    titleOf(info) !== info.key && info.key,
    info.agent !== "default" && info.agent,
    info.owners && count(info.owners, "owner"),
    info.queued.length && `${info.queued.length} queued`,
    info.schedules.length && count(info.schedules.length, "schedule"),
  ];
  row.title = info.why;
  setText(name, titleOf(info));
  setState(state, stateOf(info));
  setText(about, facts.filter(Boolean).join(" · ") || "No owner");
  setText(when, ago(info.last_active));
  return row;
}
