// Reconnecting, and sending a request again without acting twice.

import { LOST, Replaced, error } from "./remoor.errors.js";
import { pack } from "./remoor.msgpack.js";
import { Wire } from "./remoor.wire.js";

const VERSION = 1;
/** Requests that mean the same to a supervisor with another store. No other is sent to one. */
const REPEATABLE = ["list", "inspect", "report", "hold", "close"];
const BACKOFF_MS = [50, 2000];

/** The way to a supervisor: one wire after another, for as long as the client lives. */
export class Line {
  handles = new Map();
  wire = null;
  ended = null;
  #id = 0;
  #waiters = new Set();
  #dialling = null;
  #probe = () => this.#dialling.probe();

  constructor(url, { token = null, timeout = 10, reconnect = null, onStatus } = {}) {
    Object.assign(this, { url, timeout, reconnect, onStatus });
    for (const change of ["online", "offline"]) globalThis.addEventListener?.(change, this.#probe);
    this.#run(["hello", VERSION, newId(), token || null]).catch((failure) => this.end(failure));
  }

  nextId() {
    return ++this.#id;
  }

  pack(value) {
    const packed = pack(value);
    if (packed.length <= this.maxBytes) return packed;
    throw error("too_large", `a value is over max_message_bytes (${this.maxBytes}); split it`);
  }

  ready() {
    return this.until(() => this.wire);
  }

  /** Sends a request until it has a reply, under one id, and never to a second store. */
  async call(tag, fields, { ready = () => this.ready(), handle, again = false, doneIfGone } = {}) {
    const id = this.nextId();
    let store = null;
    return this.persist(async (retried) => {
      try {
        const wire = await ready();
        if (store && store !== wire.store && !REPEATABLE.includes(tag)) throw new Replaced();
        store = wire.store;
        return await wire.request([tag, id, again || retried, ...fields], handle);
      } catch (failure) {
        if (retried && doneIfGone && failure.code === "not_found") return [];
        throw failure;
      }
    });
  }

  /** Tries again after a lost connection and, for `timeout`, while the session changes nodes. */
  async persist(attempt) {
    let deadline = null;
    for (let tries = 0; ; tries++) {
      try {
        return await attempt(tries > 0);
      } catch (failure) {
        if (failure === LOST) continue;
        deadline ??= Date.now() + (this.timeout ?? Infinity) * 1000;
        if (!failure.moving || Date.now() >= deadline) throw failure;
        await this.backOff(tries);
      }
    }
  }

  /** The first true result of `check`, which is asked again after each `changed()`. */
  until(check, signal, timeout = this.timeout) {
    return new Promise((resolve, reject) => {
      let timer;
      const look = (late) => {
        try {
          signal?.throwIfAborted();
          if (this.ended) throw this.ended;
          const found = check();
          if (!found && late !== true) return;
          if (!found) throw error("unavailable", `nothing served ${this.url} for ${timeout}s`);
          resolve(found);
        } catch (failure) {
          reject(failure);
        }
        clearTimeout(timer);
        signal?.removeEventListener("abort", look);
        this.#waiters.delete(look);
      };
      if (timeout !== null) timer = setTimeout(look, timeout * 1000, true);
      signal?.addEventListener("abort", look);
      this.#waiters.add(look);
      look();
    });
  }

  changed() {
    for (const look of this.#waiters) look();
  }

  async backOff(tries) {
    const ms = Math.min(BACKOFF_MS[0] * 2 ** tries, BACKOFF_MS[1]) * (0.5 + Math.random() / 2);
    await this.until(() => false, undefined, ms / 1000).catch(() => {});
  }

  end(why, expected = false) {
    if (this.ended) return;
    this.ended = why;
    for (const change of ["online", "offline"]) {
      globalThis.removeEventListener?.(change, this.#probe);
    }
    this.#dialling?.close(why);
    this.#report("closed", expected ? undefined : why);
  }

  async #run(hello) {
    let lostAt = Infinity;
    for (let tries = 0; !this.ended; tries++) {
      const began = Date.now();
      this.#dialling = new Wire(this.url, hello, (message) => this.#receive(message));
      const why = await this.#dialling.closed;
      const wasUp = this.wire !== null;
      this.wire = null;
      if (this.ended || !(why.retryable || wasUp)) throw why;
      if (wasUp) {
        lostAt = Date.now();
        if (lostAt - began > BACKOFF_MS[1]) tries = 0;
        this.#report("reconnecting", why);
      }
      if (Date.now() - lostAt >= (this.reconnect ?? Infinity) * 1000) throw why;
      await this.backOff(tries);
    }
  }

  #receive([tag, ...fields]) {
    const handle = this.handles.get(fields[0]);
    if (tag === "welcome") {
      const wire = (this.wire = this.#dialling);
      [, wire.epoch, wire.store, this.tenant, this.maxBytes] = fields;
      for (const each of this.handles.values()) each.reattach(wire);
      this.#report("connected");
    } else if (!handle) return;
    else if (tag === "changed") handle.facts = fields[1];
    else if (tag === "detached") handle.end(error(fields[1], fields[2]));
    else if (tag === "moved") {
      this.wire.abandon(handle, LOST);
      handle.reattach(this.wire);
    }
  }

  #report(status, why) {
    this.status = status;
    this.changed();
    queueMicrotask(() => this.onStatus?.(status, why));
  }
}

export function newId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
