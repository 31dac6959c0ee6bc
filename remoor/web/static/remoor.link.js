// A message is an array, [tag, ...fields], and a frame is a MessagePack array of messages.

import { LOST, error, refusal } from "./remoor.errors.js";
import { pack, unpack } from "./remoor.values.js";

/** A request may have ended the link with one of these codes. Sent again, it would end the next. */
const CAUSED_BY_REQUEST = ["invalid", "too_large"];
const DIAL_MS = 10_000;
const PROBE_MS = 2000;
const SILENT_TICKS = 4;
const FRAME_WEIGHT = 256;
const MESSAGE_TOO_BIG = 1009;
export const WINDOW = 256 * 1024;
const REPLIES = "done opened infos questions turns located outcome events".split(" ");

/** One WebSocket: frames, acknowledgements, pings, and the requests that wait for a reply. */
export class Link {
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

  /** Throws `version` if the supervisor lacks one of these features. Falsy ones are skipped. */
  checkFeatures(used = []) {
    const missing = used.find((feature) => feature && !this.features.includes(feature));
    if (missing) throw error("version", `the supervisor is too old for '${missing}'; upgrade it`);
  }

  /** What is sent in one task travels as one frame, unless that would be large. */
  send(message) {
    if (!this.#outgoing.length) queueMicrotask(() => this.#flush());
    this.#outgoing.push({ message, size: pack(message).length });
  }

  /**
   * Resolves to the reply's fields. `onReply` gets them before any later message is handled.
   * Aborting `signal` withdraws an `await`, which otherwise keeps one of its session's waiters.
   * `features` are those that the message uses, and that an older supervisor would ignore.
   */
  request(message, { handle, onReply, signal, features } = {}) {
    const id = message[1];
    const abort = () => {
      if (!this.#listeners.has(id)) return;
      this.#fail(id, signal.reason);
      this.send(["unread", id, false, handle.number]);
    };
    return new Promise((resolve, reject) => {
      const take = (fields) => {
        this.#listeners.delete(id);
        onReply?.(fields);
        resolve(fields);
      };
      signal?.throwIfAborted();
      if (!this.#socket) throw LOST;
      this.checkFeatures(features);
      this.send(message);
      this.#listeners.set(id, { handle, take, fail: reject });
      signal?.addEventListener("abort", abort);
    }).finally(() => signal?.removeEventListener("abort", abort));
  }

  /** Queues a reader's replies, and then its failure. The reader's credit bounds the queue. */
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

  /** Fails every request and reader of a handle. */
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
    const failure = CAUSED_BY_REQUEST.includes(why.code) ? why : LOST;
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
      let [count, size] = [1, messages[0].size];
      while (count < messages.length && (size += messages[count].size) < WINDOW) count++;
      this.#socket.send(pack(messages.splice(0, count).map(({ message }) => message)));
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
      else if (REPLIES.includes(tag)) {
        this.#listeners.get(id)?.take(fields);
      } else {
        if (tag === "welcome") this.#watch(message[6]);
        this.#onMessage(message);
      }
    }
    if (acknowledge) this.send(["ack", (this.#reported = this.#received)]);
  }

  /** Silence is counted in timer ticks, so that a tab which slept does not blame the supervisor. */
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
