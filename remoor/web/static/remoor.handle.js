// Attaching to a session, and reading its log, across connections.

import { LOST, StoreReplaced, error } from "./remoor.errors.js";
import { unpack, unpackEach } from "./remoor.values.js";
import { WINDOW } from "./remoor.link.js";

const ENTRY_WEIGHT = 128;
const FACTS_PARENT = 5;
const FACTS_AGENT = 6;
const PROGRESS_MS = 1000;
/** The name of an agent that is served alone, or by a version that had no names for agents. */
export const DEFAULT_AGENT = "default";

/** One attachment to one session, made again on each connection. */
export class Handle {
  link = null;
  ended = null;

  constructor(connection, name, role) {
    Object.assign(this, { connection, name, role, number: connection.nextId() });
  }

  async open(fields, features) {
    const id = this.connection.nextId();
    await this.connection.retry(async (again) =>
      this.#open(await this.connection.ready(), id, again, fields, features),
    );
  }

  /**
   * To a supervisor that has started since, an owner also sends the session's config, report and
   * names, so that one with an empty store can recreate the session.
   */
  async reattach(link) {
    const deadline = Date.now() + (this.connection.timeout ?? Infinity) * 1000;
    const facts = link.epoch === this.epoch ? null : this.facts;
    // An older supervisor would recreate the session with its only agent.
    const features = [(facts?.[FACTS_AGENT] ?? DEFAULT_AGENT) !== DEFAULT_AGENT && "agents"];
    this.link = null;
    for (let tries = 0; link === this.connection.link && !this.ended; tries++) {
      const resume = [this.store, this.id, this.origin, this.takeoverCount, facts];
      const fields = [this.key, this.name, this.role, false, false, null, null, null];
      fields.push(this.nameVersion, resume);
      try {
        return await this.#open(link, this.connection.nextId(), false, fields, features);
      } catch (failure) {
        if (failure === LOST || !link.isOpen) return;
        if (!failure.retryable) return this.end(failure);
        // A child is refused until its parent has been recreated. After the timeout, do without.
        if (facts && Date.now() > deadline) facts[FACTS_PARENT] = null;
        await this.connection.backOff(tries);
      }
    }
  }

  /** Records the reply as soon as it is read, because the next message may be about this handle. */
  async #open(link, id, again, fields, features) {
    const opened = ([, key, incarnation, origin, created, head, ...rest]) => {
      const [takeoverCount, nameVersion, facts, agent = DEFAULT_AGENT] = rest;
      if (this.ended) return link.send(["detach", this.connection.nextId(), false, this.number]);
      Object.assign(this, { key, id: incarnation, origin, created, head });
      Object.assign(this, { takeoverCount, nameVersion, facts, agent });
      Object.assign(this, { link, store: link.store, epoch: link.epoch });
      this.connection.handles.set(this.number, this);
      this.connection.changed();
    };
    await link.request(["open", id, again, this.number, ...fields], { onReply: opened, features });
  }

  /** Resolves to the link once this handle is attached on it. */
  ready(incarnation, signal, timeout) {
    const attached = () => {
      if (this.ended) throw this.ended;
      if (incarnation !== undefined && incarnation !== this.id) throw new StoreReplaced();
      return this.link === this.connection.link && this.link;
    };
    return this.connection.until(attached, signal, timeout);
  }

  call(tag, fields, { incarnation, ...options } = {}) {
    const ready = () => this.ready(incarnation, options.signal);
    return this.connection.call(tag, [this.number, ...fields], { ...options, ready, handle: this });
  }

  /** Yields each event once, in order, however often the connection ends. */
  async *read({ after, follow = true, turn = null, incarnation, signal, ahead }) {
    for (;;) {
      const link = await this.ready(incarnation, signal, null);
      const [id, incarnationRead] = [this.connection.nextId(), this.id];
      const send = (tag, ...fields) => link.send([tag, id, false, this.number, ...fields]);
      const inbox = link.listen(id, this, signal);
      let seen = Number(after.split(".")[1] ?? 0);
      let reportedAt = Date.now();
      send("read", after, WINDOW, follow, turn);
      try {
        for (let end = false, entries, withdrawn; !end;) {
          [entries, end, withdrawn] = await inbox.next();
          if (withdrawn && ahead) ahead.ranges = unpack(withdrawn);
          let weight = 0;
          for (const [first, count, kind, of, values, time = null, user = null] of entries) {
            const decoded = unpackEach(values);
            // A gap has no number of its own. A run arrives whole, even if part of it was seen.
            for (let seq = count ? first : first - 1; seq < first + count; seq++) {
              const data = decoded.next().value;
              if (count && seq <= seen) continue;
              [seen, after] = [seq, `${incarnationRead}.${seq}`];
              signal?.throwIfAborted();
              yield { seq, cursor: after, kind, turn: of, data, time, user };
              if (Date.now() - reportedAt < PROGRESS_MS) continue;
              reportedAt = Date.now();
              send("credit", 0); // Or the supervisor would take a slow reader for a stalled one.
            }
            if (kind === "closed") return;
            weight += ENTRY_WEIGHT + values.length;
          }
          if (!end) send("credit", weight);
        }
        return;
      } catch (failure) {
        if (failure !== LOST) throw failure;
      } finally {
        if (inbox.close()) send("unread");
      }
    }
  }

  /**
   * If `failure` says that this handle was detached, gives another through which its turns can
   * still be followed. That one is no owner, so it keeps nothing alive. Otherwise throws `failure`.
   */
  fallback(failure) {
    if (this.isFallback || failure !== this.ended) throw failure;
    const other = new Handle(this.connection, null, this.role === "viewer" ? "viewer" : "caller");
    const { key, id, origin, takeoverCount, store } = this;
    Object.assign(other, {
      key,
      id,
      origin,
      takeoverCount,
      store,
      nameVersion: null,
      facts: null,
      isFallback: true,
    });
    this.connection.handles.set(other.number, other);
    if (this.connection.link) other.reattach(this.connection.link);
    return other;
  }

  async detach() {
    if (this.ended) return;
    const link = this.link === this.connection.link && this.link;
    this.end(error("not_found", "this handle is detached; open the session again"));
    if (link)
      await link.request(["detach", this.connection.nextId(), false, this.number]).catch(() => {});
  }

  end(why) {
    this.ended ??= why;
    this.connection.handles.delete(this.number);
    this.connection.link?.abandon(this, this.ended);
    this.connection.changed();
  }
}
