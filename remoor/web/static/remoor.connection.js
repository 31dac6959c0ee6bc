// Reconnecting, and sending a request again without acting twice.

import { LOST, StoreReplaced, error } from "./remoor.errors.js";
import { pack } from "./remoor.values.js";
import { Link } from "./remoor.link.js";

const VERSION = 1;
/** Safe to repeat on a supervisor with another store, which cannot recognise a retry. */
const IDEMPOTENT = "list inbox inspect purge history locate report hold close".split(" ");
const MAX_KEY_CHARS = 256;
const BACKOFF_MS = [50, 2000];

/** Keeps one link to a supervisor open, and makes it again when it is lost. */
export class Connection {
  handles = new Map();
  link = null;
  ended = null;
  #id = 0;
  #waiters = new Set();
  #latest = null;
  #probe = () => this.#latest.probe();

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
    return this.until(() => this.link);
  }

  /**
   * Sends a request until it has a reply, always under the same id. With `doneIfGone`, `not_found`
   * on a retry counts as success, since it means that the first attempt worked.
   */
  async call(tag, fields, options = {}) {
    const { ready = () => this.ready(), handle, again = false, doneIfGone, signal } = options;
    const id = this.nextId();
    const sending = { handle, signal, features: options.features };
    let store = null;
    return this.retry(async (retried) => {
      try {
        const link = await ready();
        if (store && store !== link.store && !IDEMPOTENT.includes(tag)) throw new StoreReplaced();
        store = link.store;
        return await link.request([tag, id, again || retried, ...fields], sending);
      } catch (failure) {
        if (retried && doneIfGone && failure.code === "not_found") return [];
        throw failure;
      }
    });
  }

  /** Tries again after a lost connection and, for `timeout`, while the session changes nodes. */
  async retry(attempt) {
    let deadline = null;
    for (let tries = 0; ; tries++) {
      try {
        return await attempt(tries > 0);
      } catch (failure) {
        if (failure === LOST) continue;
        deadline ??= Date.now() + (this.timeout ?? Infinity) * 1000;
        if (!failure.askAgain || Date.now() >= deadline) throw failure;
        await this.backOff(tries);
      }
    }
  }

  /** Resolves to the first truthy result of `check`, which is called again after each `changed`. */
  until(check, signal, timeout = this.timeout) {
    return new Promise((resolve, reject) => {
      let timer;
      const poll = (late) => {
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
        signal?.removeEventListener("abort", poll);
        this.#waiters.delete(poll);
      };
      if (timeout !== null) timer = setTimeout(poll, timeout * 1000, true);
      signal?.addEventListener("abort", poll);
      this.#waiters.add(poll);
      poll();
    });
  }

  changed() {
    for (const poll of this.#waiters) poll();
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
    this.#latest?.close(why);
    this.#report("closed", expected ? undefined : why);
  }

  async #run(hello) {
    let lostAt = Infinity;
    for (let tries = 0; !this.ended; tries++) {
      const began = Date.now();
      this.#latest = new Link(this.url, hello, (message) => this.#receive(message));
      const why = await this.#latest.closed;
      const wasUp = this.link !== null;
      this.link = null;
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
      const link = (this.link = this.#latest);
      [, link.epoch, link.store, this.tenant, this.maxBytes] = fields;
      link.features = fields[7] ?? [];
      [this.user = null, this.prefix = "", this.agents = []] = fields.slice(8);
      for (const each of this.handles.values()) each.reattach(link);
      this.#report("connected");
    } else if (!handle) return;
    else if (tag === "changed") handle.facts = fields[1];
    else if (tag === "detached") handle.end(error(fields[1], fields[2]));
    else if (tag === "moved") {
      this.link.abandon(handle, LOST);
      handle.reattach(this.link);
    }
  }

  #report(status, why) {
    this.status = status;
    this.changed();
    queueMicrotask(() => this.onStatus?.(status, why));
  }
}

/** A key inside the grant's prefix. A child's starts with its parent's, as far as that fits. */
export function newKey(prefix, parent = null) {
  const id = newId();
  if (parent === null) return prefix + id;
  return `${[...parent].slice(0, MAX_KEY_CHARS - id.length - 1).join("")}~${id}`;
}

export function newId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
