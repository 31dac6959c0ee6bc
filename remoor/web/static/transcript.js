// A session's events as a stream of turns, and the timeline beside it.

import { $, asText, count, duration, element, questionText, setState, setText } from "./show.js";

// The page keeps the newest of each. The log has the rest.
const MAX_BLOCKS = 200;
const MAX_PIECES = 2000;
const MAX_CHARS = 300_000;
const PIECE_CHARS = 4000;
const TERMINAL_CODES = /\x1b\[[0-?]*[ -/]*[@-~]/g;

export class Transcript {
  #turns = new Map();
  #number = 0;
  #pieces = [];
  #chars = 0;
  #touched = new Set();
  #top = 0;

  constructor() {
    const stream = $("stream");
    stream.classList.add("pinned");
    stream.replaceChildren();
    $("timeline").replaceChildren();
    stream.onscroll = () => {
      const atEnd = stream.scrollHeight - stream.scrollTop - stream.clientHeight < 24;
      if (atEnd || stream.scrollTop < this.#top) stream.classList.toggle("pinned", atEnd);
      this.#top = stream.scrollTop;
    };
  }

  /** `live` says that the event is happening now, and so can be timed. */
  add({ kind, turn: id, data }, live) {
    if (kind === "gap") {
      this.notice(
        `${data.missed ? count(data.missed, "event") : "Events"} missing: ${data.reason}`,
      );
    } else if (kind === "reloaded") this.notice("Agent reloaded");
    else if (kind === "closed") this.notice(`Session closed: ${data.reason}`);
    else if (kind === "output" || id !== null) this.#advance(this.#turn(id), kind, data, live);
  }

  notice(text) {
    this.#append(element("p", "notice", text));
  }

  /** Keeps the end in view, unless the user has scrolled up. */
  follow() {
    const stream = $("stream");
    if (!stream.classList.contains("pinned")) return;
    stream.scrollTop = stream.scrollHeight;
    this.#top = stream.scrollTop;
  }

  #advance(turn, kind, data, live) {
    if (kind === "output") {
      turn.outputs++;
      this.#write(turn, ...readable(data));
    } else if (kind === "turn_queued" || kind === "turn_started" || kind === "steered") {
      if (kind === "steered" && turn.asked.textContent) {
        this.#note(turn, "running", `Steered: ${asText(data.input)}`);
      } else {
        setText(turn.asked, asText(data.input));
        setText(turn.label, asText(data.input, 100));
      }
      turn.status = kind === "turn_queued" ? "queued" : "running";
      if (live && kind === "turn_started") turn.started = performance.now();
    } else if (kind === "question") {
      this.#note(turn, "asking", `Asked: ${questionText(data.value)}`);
    } else if (kind === "question_settled") {
      const answered = `Answered: ${asText(data.answer)}`;
      const dropped = `Not answered: ${data.how.replace("_", " ")}`;
      this.#note(turn, "asking", data.how === "answered" ? answered : dropped);
    } else if (kind === "turn_ended") {
      turn.status = data.status;
      if (turn.started) turn.seconds = (performance.now() - turn.started) / 1000;
      if (data.error) this.#note(turn, data.status, asText(data.error));
      else if (data.value !== null) this.#note(turn, data.status, `Result: ${asText(data.value)}`);
    }
    this.#touch(turn);
  }

  /** Output that belongs to no turn gets a block with no heading and no place in the timeline. */
  #turn(id) {
    const known = this.#turns.get(id);
    if (known && (id !== null || known.block === $("stream").lastChild)) return known;
    const turn = {
      status: "running",
      outputs: 0,
      asked: element("span", "asked"),
      state: element("span", "state"),
      output: element("div", "output"),
      label: element("span", "clip", "Earlier turn"),
      summary: element("small", "clip"),
    };
    const number = element("span", "number", id === null ? "" : `${++this.#number}`);
    const heading = element("header", "", number, turn.asked, turn.state);
    turn.block = element("section", "turn", heading, turn.output);
    turn.step = element("li", "", element("button", "", turn.label, turn.summary));
    turn.step.onclick = () => turn.block.scrollIntoView();
    if (id !== null) $("timeline").append(turn.step);
    this.#turns.set(id, turn);
    this.#append(turn.block);
    return turn;
  }

  #append(block) {
    const stream = $("stream");
    stream.append(block);
    if (stream.childElementCount > MAX_BLOCKS) {
      stream.firstChild.remove();
      for (const [id, turn] of this.#turns) {
        if (turn.block.isConnected) continue;
        turn.step.remove();
        this.#turns.delete(id);
      }
    }
    this.#touch(null);
  }

  #note(turn, tone, text) {
    this.#write(turn, "note", text).dataset.tone = tone;
  }

  #write(turn, className, text) {
    let piece = turn.output.lastChild;
    const goesOn = piece?.className === className && className !== "note";
    if (!goesOn || piece.firstChild.length > PIECE_CHARS) {
      piece = turn.output.appendChild(element("span", className, ""));
      this.#pieces.push(piece);
    }
    piece.firstChild.appendData(text);
    this.#chars += text.length;
    while (this.#chars > MAX_CHARS || this.#pieces.length > MAX_PIECES) {
      const oldest = this.#pieces.shift();
      this.#chars -= oldest.firstChild.length;
      oldest.parentNode.classList.add("trimmed");
      oldest.remove();
    }
    return piece;
  }

  /** Headings and scrolling are done once a frame, however many events came in it. */
  #touch(turn) {
    if (!this.#touched.size) requestAnimationFrame(() => this.#paint());
    if (this.#touched.size <= MAX_BLOCKS) this.#touched.add(turn);
  }

  #paint() {
    const all = this.#touched.size > MAX_BLOCKS;
    for (const turn of all ? this.#turns.values() : this.#touched) {
      if (!turn) continue;
      const took = turn.seconds < 10 ? `${turn.seconds.toFixed(1)}s` : duration(turn.seconds);
      const outputs = turn.outputs && count(turn.outputs, "output");
      setState(turn.state, turn.status);
      turn.step.dataset.tone = turn.status;
      const parts = [turn.state.textContent, outputs, turn.seconds && took];
      setText(turn.summary, parts.filter(Boolean).join(" · "));
    }
    this.#touched.clear();
    this.follow();
  }
}

/** Text runs on, also the shell's and an ACP agent's reply. Any other value is a line of JSON. */
function readable(value) {
  const update = value?.sessionUpdate;
  if (update === "tool_call") return ["data", `\n[${asText(value.title ?? "tool call", 200)}]\n`];
  if (update && update !== "agent_message_chunk") return ["text", ""];
  const text = typeof value === "string" ? value : (value?.text ?? value?.content?.text);
  if (typeof text !== "string") return ["data", `${asText(value)}\n`];
  const shown = asText(text, MAX_CHARS / 2).replace(TERMINAL_CODES, "");
  return [value.stream === "stderr" ? "stderr" : "text", shown];
}
