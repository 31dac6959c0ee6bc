// Some consecutive turns, and a reader of the part of the log that has their events.
//
// The listing of the turns gives their numbers, times and outcomes, and the log gives what happened
// in between. A turn that was queued has events among those of later turns, so the reader goes on
// until all of the page's turns have ended. That of the newest page goes on for ever.

import { element } from "./dom.js";
import { count, seqOf } from "./format.js";
import { Output } from "./output.js";
import { sleep } from "./poller.js";
import { TurnView, describeEvent } from "./turn.js";

/** Of a very long turn, about this many events are read at each end, and the rest are skipped. */
const EVENTS_AT_EACH_END = 2500;
const RETRY_MS = 2000;
const FIRST_EVENTS = ["turn_queued", "turn_started", "turn_ended"];

export class Page {
  /** The `TurnView`s by id, the oldest first. */
  turns = new Map();
  #history;
  #removed = new AbortController();
  #beforeTurns = new Output();
  #head;
  #seq;
  #setRead;

  /** `head` is an event that was logged before the listing. The next page begins after `until`. */
  constructor(history, listing) {
    const { infos, head } = listing;
    [this.#history, this.#head] = [history, head];
    this.firstNumber = infos[0]?.number ?? 1;
    this.lastNumber = 0;
    this.from = this.firstNumber === 1 ? 0 : Math.min(...infos.map(({ cursor }) => seqOf(cursor)));
    this.#seq = this.from;
    this.node = element("div.page", this.#beforeTurns.node);
    /** Resolves once the events that there were at first have been shown. */
    this.isRead = new Promise((resolve) => (this.#setRead = resolve));
    this.extend(listing);
    this.#read(AbortSignal.any([history.signal, this.#removed.signal])).finally(this.#setRead);
  }

  extend({ infos, until }) {
    this.until = until;
    for (const info of infos) {
      const turn = new TurnView(info, this.#history);
      this.turns.set(info.id, turn);
      this.node.append(turn.node, turn.afterwards.node);
      this.lastNumber = info.number;
    }
  }

  async listAgain() {
    if (!this.turns.size) return;
    const options = { last: this.turns.size, beforeNumber: this.lastNumber + 1 };
    for (const info of await this.#history.session.turns(options))
      this.turns.get(info.id)?.update(info);
  }

  remove() {
    this.#removed.abort();
    this.node.remove();
  }

  async #read(signal) {
    for (let goesOn = true; goesOn && !signal.aborted;) {
      try {
        goesOn = await this.#readOn(signal);
      } catch (error) {
        if (signal.aborted) return;
        if (!error.retryable) return this.#history.report(error);
        await sleep(RETRY_MS);
      }
    }
  }

  /** Resolves to true if it has skipped ahead, so that reading must begin again from there. */
  async #readOn(signal) {
    const { session, id } = this.#history;
    let eventsInTurn = 0;
    if (this.#seq >= this.#head) this.#setRead();
    for await (const event of session.events({ after: `${id}.${this.#seq}`, signal })) {
      if (session.id !== id) return false; // An owner has recreated the session, with a new log.
      if (event.kind !== "output") await this.#prepareFor(event);
      this.#show(event);
      this.#seq = event.seq;
      if (event.seq >= this.#head) this.#setRead();
      if (event.seq >= this.until && this.#views.every((turn) => turn.isOver(event))) return false;
      eventsInTurn = event.kind === "turn_started" ? 1 : eventsInTurn + 1;
      if (eventsInTurn % EVENTS_AT_EACH_END === 0 && this.#skipAhead(event)) return true;
    }
    return false;
  }

  get #views() {
    return [...this.turns.values()];
  }

  /** A live event may speak of something that the listing of the turns does not have yet. */
  async #prepareFor(event) {
    const { kind, turn, data, seq } = event;
    const history = this.#history;
    if (seq <= this.#head) return;
    history.handlers.onEvent(event);
    if (this.until === Infinity && FIRST_EVENTS.includes(kind) && !history.find(turn)) {
      await history.fetchNew();
    }
    if (kind === "steered") await this.listAgain();
    if (kind === "turn_started" && data.replaces && this.until === Infinity)
      await history.listAgain();
  }

  #show(event) {
    const { kind, turn: id, seq, data } = event;
    if (kind === "steered") for (const turn of this.#views) turn.noticeSteer(event);
    if (kind === "gap") for (const turn of this.#views) turn.missEventsUpTo(seq);
    if (id !== null) return this.turns.get(id)?.add(event);
    const place = kind === "gap" ? this.#seq + 1 : seq;
    if (place > this.until) return;
    const output = this.#betweenTurns(place);
    if (kind === "output") output.add(seq, data);
    else output.note(describeEvent(event));
  }

  /** Where an event is shown that belongs to no turn. */
  #betweenTurns(seq) {
    const before = this.#views.findLast(({ info }) => seqOf(info.cursor) < seq);
    return before?.afterwards ?? this.#beforeTurns;
  }

  /** If the next turn, or the end of the log, is still far off, goes to shortly before it. */
  #skipAhead({ seq, turn: id }) {
    const starts = this.#views.map(({ info }) => seqOf(info.cursor));
    const stops = [...starts, this.until, this.#history.head].filter((stop) => stop >= seq);
    const to = Math.min(...stops) - EVENTS_AT_EACH_END;
    if (to === Infinity || to - seq < EVENTS_AT_EACH_END) return false;
    const output =
      id === null ? seq <= this.until && this.#betweenTurns(seq) : this.turns.get(id)?.output;
    if (output) output.note({ text: `${count(to - seq, "event")} are not shown here` });
    for (const turn of this.#views) turn.missEventsUpTo(to);
    this.#seq = to;
    return true;
  }
}
