// A window on a session's turns: a few consecutive pages, which the user scrolls through. A page
// that is added at one end pushes one out at the other, so a session of any length costs the same.

import { toast, toastError } from "./dom.js";
import { seqOf } from "./format.js";
import { Page } from "./page.js";
import { sleep } from "./poller.js";

const PAGE = 20;
const MAX_PAGES = 3;
/** New turns are fetched at most this often, however fast they come. */
const FETCH_EVERY_MS = 200;
const NEAR_END_PX = 24;

export class History {
  /** The viewer's handle. */
  session = null;
  /** The newest event that is known to be in the log. */
  head = 0;
  #client;
  #info;
  #nodes;
  #pages = [];
  /** Presses Earlier turns or Later turns when the user scrolls up to it. */
  #edges;
  #hasEarlier = false;
  /** The end stays in view as it grows, until the user scrolls up. */
  #isPinned = true;
  #scrollTop = 0;
  #height = 0;
  #fetchedAt = 0;
  #changing = Promise.resolve();

  /** `handlers` has `cancel(turn)`, `fork(turn)`, and `onEvent(event)` for what happens live. */
  constructor(client, info, nodes, signal, handlers) {
    Object.assign(this, { signal, handlers, id: info.id });
    [this.#client, this.#info, this.#nodes] = [client, info, nodes];
    const { stream, pages, earlier, later, latest, first } = nodes;
    const onClick = (change) => () => this.#change(change).catch((error) => this.report(error));
    earlier.onclick = onClick(() => this.#addEarlier());
    later.onclick = onClick(() => this.#addLater());
    latest.onclick = onClick(() => this.#showLatest());
    first.onclick = onClick(() => this.#showFrom(1));
    nodes["go-to"].onsubmit = (event) => {
      event.preventDefault();
      onClick(() => this.#showFrom(nodes["turn-number"].valueAsNumber))();
    };
    stream.onscroll = () => this.#onScroll();
    const press = (entries) => entries.forEach((it) => it.isIntersecting && it.target.click());
    this.#edges = new IntersectionObserver(press, { root: stream });
    const sizes = new ResizeObserver(() => this.#keepEndInView());
    for (const node of [stream, pages]) sizes.observe(node);
    signal.addEventListener("abort", () => {
      for (const observer of [this.#edges, sizes]) observer.disconnect();
      this.session?.detach();
    });
  }

  /** The `TurnView` with this id, if it is in the window. */
  find(id) {
    return this.#pages.find((page) => page.turns.has(id))?.turns.get(id);
  }

  /** Takes a fresh `SessionInfo`. A turn whose agent is starting is known from nothing else. */
  async update(info) {
    this.head = seqOf(info.cursor);
    if (!this.#pages.length) return this.#change(() => this.#open());
    for (const id of [info.turn, ...info.queued]) this.find(id)?.draw();
    const newest = info.queued.at(-1) ?? info.turn;
    if (newest && !this.find(newest)) await this.fetchNew();
  }

  /** Shows the newest turn, and goes on showing the newest. */
  follow() {
    this.#isPinned = true;
    if (this.#hasLater) this.#nodes.latest.click();
    else this.#keepEndInView();
  }

  /** Adds the turns that have been accepted since the window was made, if it reaches that far. */
  fetchNew() {
    return this.#change(async () => {
      if (this.#hasLater) return;
      await sleep(this.#fetchedAt + FETCH_EVERY_MS - performance.now());
      this.#fetchedAt = performance.now();
      await this.#addLater({ byItself: true });
    });
  }

  /** No event says that a turn was replaced, or which steer was taken, so the turns are listed again. */
  async listAgain() {
    await Promise.all(this.#pages.map((page) => page.listAgain()));
  }

  report(error) {
    if (!this.signal.aborted && error.code !== "not_found") toastError(error);
  }

  get #hasLater() {
    return Number.isFinite(this.#pages.at(-1)?.until);
  }

  /** Changes to the window are made one at a time, because each starts from the last one's result. */
  #change(change) {
    const done = this.#changing.then(async () => {
      if (this.signal.aborted) return;
      await change();
      this.#showEdges();
      // Observing anew reports a button that has stayed in view, as when the Home key is held.
      this.#edges.disconnect();
      for (const node of [this.#nodes.earlier, this.#nodes.later]) this.#edges.observe(node);
    });
    this.#changing = done.catch(() => {});
    return done;
  }

  async #open() {
    this.session ??= await this.#client.open(this.#info.key, { role: "viewer", create: false });
    if (this.signal.aborted || this.session.id !== this.id) return this.session.detach();
    await this.#showLatest();
  }

  /** The turns from the number `first` on, and where in the log the turn after them begins. */
  async #listFrom(first) {
    const { head } = this;
    const listed = await this.session.turns({ last: PAGE + 1, beforeNumber: first + PAGE + 1 });
    const infos = listed.filter(({ number }) => number >= first && number < first + PAGE);
    const next = listed.find(({ number }) => number === first + PAGE);
    return { infos, head, until: next ? seqOf(next.cursor) : Infinity };
  }

  async #showLatest() {
    const { head } = this;
    const infos = await this.session.turns({ last: PAGE });
    this.#showOnly({ infos, head, until: Infinity }, infos.length === PAGE);
    this.#isPinned = true;
    this.#keepEndInView();
  }

  async #showFrom(number) {
    const listing = await this.#listFrom(number);
    if (!listing.infos.length) return toast(`This session has no turn ${number}.`);
    this.#showOnly(listing, true);
    this.#isPinned = false;
    this.#showEdges();
    this.#scrollTo(0);
  }

  #showOnly(listing, mayHaveEarlier) {
    for (const page of this.#pages) page.remove();
    this.#pages = [new Page(this, listing)];
    this.#hasEarlier = mayHaveEarlier && listing.infos[0].number > 1;
    this.#nodes.pages.append(this.#pages[0].node);
  }

  async #addEarlier() {
    if (!this.#hasEarlier) return;
    const [{ head }, [next]] = [this, this.#pages];
    const infos = await this.session.turns({ last: PAGE, beforeNumber: next.firstNumber });
    const page = infos.length && new Page(this, { infos, head, until: next.from });
    await page.isRead; // If it grew after it was put in, it would push away what the user reads.
    this.#keepInPlace(next, () => {
      this.#hasEarlier = infos.length === PAGE && infos[0].number > 1;
      if (!page) return;
      this.#pages.unshift(page);
      next.node.before(page.node);
      if (this.#pages.length > MAX_PAGES) this.#pages.pop().remove();
    });
  }

  async #addLater({ byItself = false } = {}) {
    const last = this.#pages.at(-1);
    const listing = await this.#listFrom(last.lastNumber + 1);
    const { infos, until } = listing;
    if (!infos.length) return;
    if (byItself && this.#isPinned && until !== Infinity) return this.#showLatest();
    if (!this.#hasLater && last.turns.size + infos.length <= PAGE) return last.extend(listing);
    last.until = Math.min(...infos.map(({ cursor }) => seqOf(cursor)));
    // The user may be reading the page that would be pushed out.
    if (byItself && !this.#isPinned && this.#pages.length === MAX_PAGES) return;
    this.#keepInPlace(last, () => {
      this.#pages.push(new Page(this, listing));
      last.node.after(this.#pages.at(-1).node);
      if (this.#pages.length <= MAX_PAGES) return;
      this.#pages.shift().remove();
      this.#hasEarlier = true;
    });
  }

  #showEdges() {
    const { earlier, later, pages, "go-to": goTo } = this.#nodes;
    earlier.hidden = !this.#hasEarlier;
    later.hidden = !this.#hasLater;
    goTo.hidden = !this.#hasEarlier && !this.#hasLater && this.#pages.length < 2;
    pages.ariaBusy = null;
    if (this.#hasLater) this.#isPinned = false;
  }

  /** Makes a change above or below `page` without moving it on the screen. */
  #keepInPlace(page, change) {
    const before = page.node.getBoundingClientRect().top;
    change();
    this.#showEdges();
    this.#scrollTo(this.#nodes.stream.scrollTop + page.node.getBoundingClientRect().top - before);
  }

  #keepEndInView() {
    if (this.#isPinned) this.#scrollTo(this.#nodes.stream.scrollHeight);
  }

  #scrollTo(top) {
    const { stream } = this.#nodes;
    stream.classList.toggle("pinned", this.#isPinned);
    stream.scrollTop = top;
    this.#height = stream.clientHeight;
    this.#scrollTop = stream.scrollTop;
  }

  #onScroll() {
    const { stream } = this.#nodes;
    const isAtEnd = stream.scrollHeight - stream.scrollTop - stream.clientHeight < NEAR_END_PX;
    // The browser also scrolls up by itself, when the stream gets more room.
    const byUser = stream.scrollTop < this.#scrollTop && stream.clientHeight === this.#height;
    if (isAtEnd || byUser) this.#isPinned = isAtEnd && !this.#hasLater;
    stream.classList.toggle("pinned", this.#isPinned);
    this.#scrollTop = stream.scrollTop;
  }
}
