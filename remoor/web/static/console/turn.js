// One turn: who asked what and when, what happened, and how it ended.

import { element, longText, onPress, redraw, setState, time, withTone } from "./dom.js";
import { asJson, asText, count, dateAndTime, duration, sentence, seqOf } from "./format.js";
import { Output } from "./output.js";
import { readPart } from "./parts.js";
import { settlement } from "./questions.js";

/** The error of a turn that was cancelled by a submit with `ifBusy: "interrupt"`. */
const INTERRUPTED = "a later submit interrupted it";
const UNFINISHED = ["queued", "running"];

export class TurnView {
  output = new Output(() => this.#setPartial());
  /** For what happens after this turn, and belongs to none. */
  afterwards = new Output();
  #history;
  #state = element("span.state");
  #meta = element("span.meta");
  #buttons = element("span.buttons");
  #outcome = element("div.outcome");
  #attempt = 1;
  #endedBy = null;
  #replaces = null;
  /** If this is a steer that a running turn took: that turn's id. */
  #takenBy = null;
  #isWaiting = false;
  #isPartial = false;
  #hasSeenStart = false;
  #hasSeenEnd = false;

  /** `info` is a `TurnInfo`. It may be newer than the events that are added later. */
  constructor(info, history) {
    [this.info, this.#history] = [info, history];
    const number = element("span.number", `${info.number}`);
    const isText = typeof info.input === "string";
    const asked = longText(isText ? "div.asked" : "div.asked.json", asText(info.input));
    const footer = element("div.about", this.#meta, this.#buttons);
    const header = element("header", number, asked, this.#state, footer);
    this.node = element("section.turn", header, this.output.node, this.#outcome);
    this.draw();
  }

  get #hasEnded() {
    return !UNFINISHED.includes(this.info.status);
  }

  /** Takes a later listing of this turn. The events may have got further than that. */
  update(info) {
    const isAhead = this.#hasEnded || (this.#hasSeenStart && info.status === "queued");
    this.info = isAhead ? { ...this.info, replaced: info.replaced } : info;
    this.draw();
  }

  add(event) {
    const { kind, seq, data, user } = event;
    if (kind === "output") return this.output.add(seq, data);
    if (kind === "turn_started") {
      [this.#hasSeenStart, this.#isPartial, this.#replaces] = [true, false, data.replaces];
      if (!this.#hasEnded) Object.assign(this.info, { status: "running", started: event.time });
    } else if (kind === "turn_ended") {
      [this.#hasSeenEnd, this.#endedBy] = [true, user];
      Object.assign(this.info, data, { ended: event.time });
    } else if (kind !== "turn_queued") {
      if (kind === "turn_resumed") this.output.withdraw(data.withdrawn);
      if (kind === "turn_resumed") [this.#attempt, this.#isWaiting] = [data.attempt, false];
      if (kind === "turn_suspended") this.#isWaiting = true;
      this.output.note(describeEvent(event));
    }
    this.draw();
  }

  /** A `steered` event does not name its steer, but that steer started at the same instant. */
  noticeSteer({ turn, time }) {
    if (this.#hasSeenStart || turn === this.info.id || time === null || time !== this.info.started)
      return;
    this.#takenBy = turn;
    this.draw();
  }

  /** The reader has jumped to `seq`, perhaps over some of this turn's events. */
  missEventsUpTo(seq) {
    if (!this.#hasSeenEnd && seqOf(this.info.cursor) < seq) this.#setPartial();
  }

  /** Whether none of this turn's events can follow `event`. */
  isOver(event) {
    const isPast = this.#isPartial && this.#hasEnded && (event.time ?? 0) > (this.info.ended ?? -1);
    return this.#hasSeenEnd || isPast;
  }

  draw() {
    const { status, replaced } = this.info;
    this.node.classList.toggle("replaced", replaced);
    setState(this.#state, ...this.#stateAndLabel());
    const facts = this.#facts();
    redraw(this.#meta, facts, () => [
      this.info.submitted && time(this.info.submitted),
      ...facts.map((fact) => element("bdi", fact)),
    ]);
    redraw(this.#buttons, [status, this.#takenBy, this.#isPartial], () => this.#makeButtons());
    const basis = [status, this.#endedBy, this.#takenBy, this.#hasSeenEnd];
    redraw(this.#outcome, basis, () => [this.#makeOutcome()]);
  }

  #setPartial() {
    if (this.#isPartial) return;
    this.#isPartial = true;
    this.draw();
  }

  #nameOf(id) {
    const number = this.#history.find(id)?.info.number;
    return number ? `turn ${number}` : "an earlier turn";
  }

  #stateAndLabel() {
    const { status, error } = this.info;
    if (this.#takenBy) return ["steer", `steered ${this.#nameOf(this.#takenBy)}`];
    if (status === "running" && this.#isWaiting) return ["waiting"];
    if (status === "cancelled" && error === INTERRUPTED)
      return [status, "interrupted by a message"];
    return [status ?? "ended"];
  }

  #facts() {
    const { user, submitted, started, ended, replaced } = this.info;
    const seconds = (ended ?? Date.now() / 1000) - started;
    const took = ended && seconds < 10 ? `${seconds.toFixed(2)}s` : duration(seconds);
    return [
      user,
      submitted && started - submitted >= 5 && `queued for ${duration(started - submitted)}`,
      started && !this.#takenBy && (ended ? `took ${took}` : `${took} so far`),
      this.#attempt > 1 && `attempt ${this.#attempt}`,
      this.#replaces && `replaces ${this.#nameOf(this.#replaces)}`,
      replaced && "replaced by a later turn",
    ].filter(Boolean);
  }

  #makeButtons() {
    const { number, started, status } = this.info;
    const { cancel, fork } = this.#history.handlers;
    const button = (classes, label, action) =>
      onPress(element(`button.quiet${classes}`, label), action);
    const mayFork = this.#hasEnded && (started || status === "completed") && !this.#takenBy;
    return [
      this.#isPartial && button("", "Shown in part. Save it whole", () => this.#save()),
      mayFork && button(".writes.fork", "Fork from here", () => fork(this.info)),
      status === "queued" &&
        button(".writes.danger", `Cancel turn ${number}`, () => cancel(this.info)),
    ];
  }

  #makeOutcome() {
    const { status, value, error } = this.info;
    if (!this.#hasEnded || this.#takenBy) return null;
    if (error) {
      const cause = status === "failed" ? error : sentence(error);
      return withTone(
        longText("p.note", cause + (this.#endedBy ? ` (${this.#endedBy})` : "")),
        status,
      );
    }
    // Many agents stream their reply, and also return it.
    if (value === null || (typeof value === "string" && this.output.endsWith(value))) return null;
    return element(
      "div.result",
      element("span.label", "Result"),
      longText("pre", asText(value, "  ")),
    );
  }

  /** Downloads all of the turn's events, one line of JSON for each. */
  async #save() {
    const lines = [];
    try {
      for await (const event of this.#history.session.turn(this.info.id))
        lines.push(`${asJson(event)}\n`);
    } catch (error) {
      return this.#history.report(error);
    }
    const href = URL.createObjectURL(new Blob(lines));
    element("a", { href, download: `turn-${this.info.number}.jsonl` }).click();
    URL.revokeObjectURL(href);
  }
}

/** An event other than an output as `{ tone, text, time }`, for `Output.note`. An unknown kind has no text. */
export function describeEvent(event) {
  const [tone, text] = toneAndText(event);
  return { tone, text, time: event.time };
}

function toneAndText(event) {
  const { kind, data, user } = event;
  switch (kind) {
    case "steered":
      return ["steer", `Steered${user ? ` by ${user}` : ""}: ${asText(data.input)}`];
    case "question": {
      const { value } = data;
      const isCall = readPart(value).kind === "tool_call";
      return [
        "asking",
        isCall ? `Asked to run ${value.name} ${asJson(value.input)}` : `Asked: ${asText(value)}`,
      ];
    }
    case "question_settled":
      return ["asking", settlement(event)];
    case "turn_suspended":
      return [
        "waiting",
        `Suspended${data.until ? `, until ${dateAndTime(data.until)} at the latest` : ""}`,
      ];
    case "turn_resumed": {
      const outputs = data.withdrawn.reduce((sum, [first, last]) => sum + last - first + 1, 0);
      return [
        "running",
        `Attempt ${data.attempt} began${outputs ? `, and withdrew ${count(outputs, "output")}` : ""}`,
      ];
    }
    case "reloaded":
      return ["", "Agent reloaded"];
    case "closed":
      return ["", `Session closed: ${data.reason}`];
    case "gap":
      return [
        "",
        `${data.missed ? count(data.missed, "event") : "Events"} missing: ${data.reason}`,
      ];
    default:
      return [];
  }
}
