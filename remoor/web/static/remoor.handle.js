// Attaching to a session, and reading its log, across connections.

import { LOST, Replaced, error } from "./remoor.errors.js";
import { Decoder } from "./remoor.msgpack.js";
import { WINDOW } from "./remoor.wire.js";

const ENTRY_WEIGHT = 128;
const FACTS_PARENT = 5;
const PROGRESS_MS = 1000;

/** One attachment to one session, made again on each connection. */
export class Handle {
  wire = null;
  ended = null;

  constructor(line, name, role) {
    Object.assign(this, { line, name, role, number: line.nextId() });
  }

  async open(fields) {
    const id = this.line.nextId();
    await this.line.persist(async (again) =>
      this.#open(await this.line.ready(), id, again, fields),
    );
  }

  /** To a new epoch, an owner also asserts what it knows, so that the session can be recreated. */
  async reattach(wire) {
    const patience = Date.now() + (this.line.timeout ?? Infinity) * 1000;
    const facts = wire.epoch === this.epoch ? null : this.facts;
    this.wire = null;
    for (let tries = 0; wire === this.line.wire && !this.ended; tries++) {
      const resume = [this.store, this.id, this.origin, this.reign, facts];
      const fields = [this.key, this.name, this.role, false, false, null, null, null];
      try {
        return await this.#open(wire, this.line.nextId(), false, [...fields, this.stamp, resume]);
      } catch (failure) {
        if (failure === LOST || !wire.isOpen) return;
        if (!failure.retryable) return this.end(failure);
        if (facts && Date.now() > patience) facts[FACTS_PARENT] = null; // Nobody brought it back.
        await this.line.backOff(tries);
      }
    }
  }

  /** The reply is taken in at once, because the next message may be about this handle. */
  async #open(wire, id, again, fields) {
    const opened = ([, key, incarnation, origin, created, head, reign, stamp, facts]) => {
      if (this.ended) return wire.send(["detach", this.line.nextId(), false, this.number]);
      Object.assign(this, { key, id: incarnation, origin, created, head, reign, stamp, facts });
      Object.assign(this, { wire, store: wire.store, epoch: wire.epoch });
      this.line.handles.set(this.number, this);
      this.line.changed();
    };
    await wire.request(["open", id, again, this.number, ...fields], null, opened);
  }

  ready(incarnation, signal, timeout) {
    const attached = () => {
      if (this.ended) throw this.ended;
      if (incarnation !== undefined && incarnation !== this.id) throw new Replaced();
      return this.wire === this.line.wire && this.wire;
    };
    return this.line.until(attached, signal, timeout);
  }

  call(tag, fields, { incarnation, ...options } = {}) {
    const ready = () => this.ready(incarnation);
    return this.line.call(tag, [this.number, ...fields], { ...options, ready, handle: this });
  }

  /** Yields each event once, in order, however often the connection ends. */
  async *read({ after, follow = true, turn = null, incarnation, signal }) {
    for (;;) {
      const wire = await this.ready(incarnation, signal, null);
      const [id, log] = [this.line.nextId(), this.id];
      const tell = (tag, ...fields) => wire.send([tag, id, false, this.number, ...fields]);
      const inbox = wire.listen(id, this, signal);
      let seen = Number(after.split(".")[1] ?? 0);
      let shown = Date.now();
      tell("read", after, WINDOW, follow, turn);
      try {
        for (let end = false, entries; !end;) {
          [entries, end] = await inbox.next();
          let weight = 0;
          for (const [first, count, kind, of, values] of entries) {
            const decoder = new Decoder(values);
            // A gap has no number of its own. A run arrives whole, even if part of it was seen.
            for (let seq = count ? first : first - 1; seq < first + count; seq++) {
              const data = decoder.value();
              if (count && seq <= seen) continue;
              [seen, after] = [seq, `${log}.${seq}`];
              signal?.throwIfAborted();
              yield { seq, cursor: after, kind, turn: of, data };
              if (Date.now() - shown < PROGRESS_MS) continue;
              shown = Date.now();
              tell("credit", 0); // A slow reader is not a stalled one.
            }
            if (kind === "closed") return;
            weight += ENTRY_WEIGHT + values.length;
          }
          if (!end) tell("credit", weight);
        }
        return;
      } catch (failure) {
        if (failure !== LOST) throw failure;
      } finally {
        if (inbox.close()) tell("unread");
      }
    }
  }

  /** An accepted turn outlives its handle: it is followed through one that owns nothing. */
  standIn(failure) {
    if (this.standsIn || failure !== this.ended) throw failure;
    const other = new Handle(this.line, null, this.role === "viewer" ? "viewer" : "caller");
    const { key, id, origin, reign, store } = this;
    Object.assign(other, {
      key,
      id,
      origin,
      reign,
      store,
      stamp: null,
      facts: null,
      standsIn: true,
    });
    this.line.handles.set(other.number, other);
    if (this.line.wire) other.reattach(this.line.wire);
    return other;
  }

  async detach() {
    if (this.ended) return;
    const wire = this.wire === this.line.wire && this.wire;
    this.end(error("not_found", "this handle is detached; open the session again"));
    if (wire)
      await wire.request(["detach", this.line.nextId(), false, this.number]).catch(() => {});
  }

  end(why) {
    this.ended ??= why;
    this.line.handles.delete(this.number);
    this.line.wire?.abandon(this, this.ended);
    this.line.changed();
  }
}
