// What an agent has emitted, with notes on what else happened in between. Only the newest is kept.

import { LONG_TEXT_CHARS, element, longText, time, withTone } from "./dom.js";
import { asJson, asText, shorten } from "./format.js";
import { readPart } from "./parts.js";

const MAX_PIECES = 200;
const MAX_CHARS = 150_000;
/** Text runs on in one piece up to these sizes, so that the oldest can be dropped bit by bit. */
const PIECE_CHARS = 4000;
const PIECE_ITEMS = 500;
const PREVIEW_CHARS = 200;

export class Output {
  node = element("div.output");
  /** Each piece is one element, with the items that it was made from: outputs, or one note. */
  #pieces = [];
  #chars = 0;
  #onTrim;

  constructor(onTrim) {
    this.#onTrim = onTrim;
  }

  add(seq, value) {
    this.#put({ seq, part: readPart(value), isWithdrawn: false });
  }

  note({ tone = "", text, time: unix }) {
    if (!text) return;
    const node = element("div.note", longText("span", text), unix && time(unix));
    this.#put({ node: withTone(node, tone) });
  }

  /** A range may begin or end inside a piece, so all pieces are made again. That is rare. */
  withdraw(ranges) {
    if (!ranges.length) return;
    const items = this.#pieces.splice(0).flatMap((piece) => piece.items);
    this.node.replaceChildren();
    this.#chars = 0;
    for (const item of items) {
      item.isWithdrawn ||= ranges.some(([first, last]) => first <= item.seq && item.seq <= last);
      this.#put(item);
    }
  }

  /** Whether the text that stands ends with this. */
  endsWith(text) {
    const standing = this.#pieces.filter(
      ({ kind, isWithdrawn }) => kind === "text" && !isWithdrawn,
    );
    const shown = standing.map(({ node }) => node.textContent).join("");
    return text.trim() !== "" && shown.trimEnd().endsWith(text.trim());
  }

  #put(item) {
    const { part: { kind, text } = {}, isWithdrawn } = item;
    let piece = this.#pieces.at(-1);
    const runsOn = text !== undefined && piece?.kind === kind && piece.isWithdrawn === isWithdrawn;
    if (runsOn && piece.chars + text.length <= PIECE_CHARS && piece.items.length < PIECE_ITEMS) {
      piece.node.firstChild.appendData(text);
      piece.chars += text.length;
      this.#chars += text.length;
    } else if (text === "") return;
    else {
      const node = item.node ?? this.#draw(item.part);
      if (isWithdrawn) Object.assign(node, { role: "deletion", title: "Withdrawn" });
      piece = {
        node,
        kind,
        isWithdrawn,
        items: [],
        chars: Math.min(node.textContent.length, LONG_TEXT_CHARS),
      };
      this.#pieces.push(piece);
      this.#chars += piece.chars;
      this.node.append(node);
    }
    piece.items.push(item);
    this.#trim();
  }

  #trim() {
    while (this.#chars > MAX_CHARS || this.#pieces.length > MAX_PIECES) {
      const oldest = this.#pieces.shift();
      this.#chars -= oldest.chars;
      oldest.node.remove();
      this.node.classList.add("trimmed");
      this.#onTrim?.();
    }
  }

  #draw({ kind, text, value }) {
    if (text !== undefined) return longText(`span.${kind}`, text);
    if (kind === "tool_call") return folded("call", "Call", value.name, value.input);
    if (kind === "update")
      return folded("update", "Update", asText(value.title ?? value.sessionUpdate), value);
    if (kind !== "tool_result") return longText("div.data", asJson(value));
    const name = this.#nameOfCall(value.id);
    if (typeof value.error !== "string") return folded("returned", "Result", name, value.output);
    const { type, id, ...failure } = value;
    return folded(
      "failed",
      "Failed",
      name,
      (value.output ?? null) === null ? value.error : failure,
    );
  }

  #nameOfCall(id) {
    const calls = this.#pieces.filter(({ kind }) => kind === "tool_call");
    return (
      calls.map(({ items }) => items[0].part.value).findLast((call) => call.id === id)?.name ?? id
    );
  }
}

/** One line, which opens to show the whole value. */
function folded(className, label, name, value) {
  const summary = element(
    "summary",
    element("span.label", label),
    element("bdi.clip", shorten(name, PREVIEW_CHARS)),
    element("span.preview.clip", shorten(asText(value), PREVIEW_CHARS)),
  );
  return element(`details.tool.${className}`, summary, longText("pre", asText(value, "  ")));
}
