// A message is an array, [tag, ...fields], and a frame is a MessagePack array of messages.

import { LOST, error, refusal } from "./remoor.errors.js";
import { head, join, pack, unpack } from "./remoor.msgpack.js";

/** A connection that ends with one of these ends for what was sent, so that is not sent again. */
const OUR_FAULT = ["invalid", "too_large"];
const DIAL_MS = 10_000;
const PROBE_MS = 2000;
const SILENT_TICKS = 4;
const FRAME_WEIGHT = 256;
const MESSAGE_TOO_BIG = 1009;
export const WINDOW = 256 * 1024;

/** One WebSocket: frames, acknowledgements, pings, and the requests that wait for a reply. */
export class Wire {
  #socket;
  #onMessage;
  #settle;
  #timer;
  #listeners = new Map();
  #outgoing = [];
  #received = 0;
  #reported = 0;
  #silence = 0;

  constructor(url, hello, onMessage) {
    this.closed = new Promise((resolve) => (this.#settle = resolve));
    this.#onMessage = onMessage;
    this.#timer = setTimeout(() => this.#lose("did not answer"), DIAL_MS);
    this.#socket = Object.assign(new WebSocket(url), {
      binaryType: "arraybuffer",
      onopen: () => this.send(hello),
      onmessage: ({ data }) => this.#frame(new Uint8Array(data)),
      onclose: ({ code }) => {
        if (code !== MESSAGE_TOO_BIG) this.#lose("closed the connection");
        else this.close(error("too_large", "a message is over the WebSocket server's size limit"));
      },
    });
  }

  get isOpen() {
    return this.#socket !== null;
  }

  /** What is sent in one task travels as one frame, unless that would be large. */
  send(message) {
    if (!this.#outgoing.length) queueMicrotask(() => this.#flush());
    this.#outgoing.push(pack(message));
  }

  /** Resolves to the reply's fields. `onReply` gets them before any later message is handled. */
  request(message, handle, onReply) {
    return new Promise((resolve, reject) => {
      const take = (fields) => {
        this.#listeners.delete(message[1]);
        onReply?.(fields);
        resolve(fields);
      };
      if (!this.#socket) throw LOST;
      this.send(message);
      this.#listeners.set(message[1], { handle, take, fail: reject });
    });
  }

  /** A reader's replies, then its failure. The reader's credit bounds how many wait here. */
  listen(id, handle, signal) {
    const waiting = [];
    let failure = this.#socket ? null : LOST;
    let wake = () => {};
    const take = (fields) => (waiting.push(fields), wake());
    const fail = (why) => ((failure = why), wake());
    const abort = () => fail(signal.reason);
    this.#listeners.set(id, { handle, take, fail, reads: true });
    signal?.addEventListener("abort", abort);
    if (signal?.aborted) abort();
    return {
      async next() {
        while (!waiting.length && !failure) await new Promise((resolve) => (wake = resolve));
        if (waiting.length) return waiting.shift();
        throw failure;
      },
      close: () => (signal?.removeEventListener("abort", abort), this.#listeners.delete(id)),
    };
  }

  /** A change of network may kill a socket without closing it. This finds out quickly. */
  probe() {
    if (!this.#socket) return;
    const received = this.#received;
    if (received) this.send(["ping"]);
    setTimeout(() => received === this.#received && this.#lose("did not answer"), PROBE_MS);
  }

  abandon(handle, why) {
    for (const [id, listener] of this.#listeners)
      if (listener.handle === handle) this.#fail(id, why);
  }

  close(why) {
    if (!this.#socket) return;
    this.#flush();
    clearTimeout(this.#timer);
    Object.assign(this.#socket, { onopen: null, onmessage: null, onclose: null }).close();
    this.#socket = null;
    this.#settle(why);
    const failure = OUR_FAULT.includes(why.code) ? why : LOST;
    for (const [id, { reads }] of this.#listeners) this.#fail(id, reads ? LOST : failure);
  }

  #fail(id, why) {
    this.#listeners.get(id)?.fail(why);
    this.#listeners.delete(id);
  }

  #lose(how) {
    this.close(error("unavailable", `the supervisor ${how}`));
  }

  #flush() {
    const messages = this.#outgoing.splice(0);
    while (messages.length && this.#socket?.readyState === WebSocket.OPEN) {
      let [count, size] = [1, messages[0].length];
      while (count < messages.length && (size += messages[count].length) < WINDOW) count++;
      this.#socket.send(join([head(0x90, 0xdd, count), ...messages.splice(0, count)]));
    }
  }

  #frame(bytes) {
    this.#silence = 0;
    this.#received += bytes.length + FRAME_WEIGHT;
    let acknowledge = this.#received - this.#reported >= WINDOW;
    for (const message of unpack(bytes)) {
      const [tag, id, ...fields] = message;
      if (!this.#socket) return;
      if (tag === "ping") acknowledge = true;
      else if (tag === "bye") this.close(error(message[1], message[2]));
      else if (tag === "refused") this.#fail(id, refusal(...fields));
      else if (["done", "opened", "infos", "outcome", "events"].includes(tag)) {
        this.#listeners.get(id)?.take(fields);
      } else {
        if (tag === "welcome") this.#watch(message[6]);
        this.#onMessage(message);
      }
    }
    if (acknowledge) this.send(["ack", (this.#reported = this.#received)]);
  }

  /** Silence is counted in ticks, so a tab that was asleep loses one at most. */
  #watch(timeout) {
    clearTimeout(this.#timer);
    const tick = () => {
      if (this.#silence >= SILENT_TICKS) return this.#lose(`was silent for ${timeout}s`);
      if (this.#silence++) this.send(["ping"]);
      this.#watch(timeout);
    };
    const ms = Math.min(((timeout ?? Infinity) * 1000) / (SILENT_TICKS + 1), 2 ** 31 - 1);
    this.#timer = setTimeout(tick, ms);
  }
}
