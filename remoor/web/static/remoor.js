// remoor's client for browsers. remoor.d.ts describes what is public.
//
// It speaks the supervisor's own protocol over one WebSocket. A message is an array,
// [tag, ...fields], and a frame is a MessagePack array of messages.

const VERSION = 1;
const RETRYABLE = ["busy", "children_attached", "capacity", "unavailable"];
/** Requests that mean the same to a supervisor with another store. No other is sent to one. */
const REPEATABLE = ["list", "inspect", "report", "hold", "close"];
/** A connection that ends with one of these ends for what was sent, so that is not sent again. */
const OUR_FAULT = ["invalid", "too_large"];
const TURN_CODES = ["failed", "cancelled", "timed_out", "interrupted"];
const DIAL_MS = 10_000;
const PROBE_MS = 2000;
const BACKOFF_MS = [50, 2000];
const SILENT_TICKS = 4;
const FRAME_WEIGHT = 256;
const ENTRY_WEIGHT = 128;
const WINDOW = 256 * 1024;
const MAX_NESTING = 128;
const MESSAGE_TOO_BIG = 1009;
const FACTS_PARENT = 5;
const PROGRESS_MS = 1000;

/** What a request fails with when its connection ends. It is then sent again. */
const LOST = Symbol("lost");

export class RemoorError extends Error {
  constructor(code, message) {
    super(message);
    this.name = "RemoorError";
    this.code = code;
    this.retryable = RETRYABLE.includes(code);
  }
}

export class TurnError extends RemoorError {}

class Replaced extends RemoorError {
  constructor() {
    super("unavailable", "the supervisor was replaced, with its store, before it replied");
  }
}

const error = (code, message) =>
  new (TURN_CODES.includes(code) ? TurnError : RemoorError)(code, message);

const refusal = (code, message, moving) => Object.assign(error(code, message), { moving });

export async function connect(url = new URL(".", import.meta.url), options = {}) {
  const address = new URL(url, globalThis.location?.href);
  address.protocol = address.protocol.replace("http", "ws");
  address.pathname = address.pathname.replace(/(\/v1\/ws)?\/?$/, "/v1/ws");
  address.hash = "";
  const line = new Line(address, options);
  try {
    await line.ready();
  } catch (failure) {
    line.end(failure);
    throw failure;
  }
  return new Client(line);
}

class Client {
  #line;

  constructor(line) {
    this.#line = line;
  }

  get status() {
    return this.#line.status;
  }

  get tenant() {
    return this.#line.tenant;
  }

  async open(key = null, options = {}) {
    const { name = null, role = "owner", create = true, takeover = false } = options;
    const { config = null, onDisconnect = null, parent = null } = options;
    if (key !== null && name !== null) throw error("invalid", "give a key or a name, not both");
    if (name === null) key ??= newId();
    checkTexts({ key, name, parent });
    checkChoice("role", role, ["owner", "viewer", "caller"]);
    checkChoice("onDisconnect", onDisconnect ?? "detach", ["detach", "close", "keep"]);
    const handle = new Handle(this.#line, name, role);
    const packed = config === null ? null : this.#line.pack(config);
    await handle.open([key, name, role, !!create, !!takeover, packed, onDisconnect, parent]);
    return new Session(handle);
  }

  async sessions({ onPage } = {}) {
    const all = [];
    for (let more = true, infos; more;) {
      [infos, more] = await this.#line.call("list", [all.at(-1)?.key ?? ""]);
      const page = infos.map(toInfo);
      onPage?.(page);
      all.push(...page);
    }
    return all;
  }

  async inspect(key) {
    checkTexts({ key: key ?? "" });
    const [[info]] = await this.#line.call("inspect", [key]);
    return toInfo(info);
  }

  async bind(name, key, { expect = null } = {}) {
    checkTexts({ name: name ?? "", key: key ?? "", expect });
    await this.#line.call("bind", [name, key, expect]);
  }

  async unbind(name, { expect = null } = {}) {
    checkTexts({ name: name ?? "", expect });
    await this.#line.call("unbind", [name, expect]);
  }

  close() {
    this.#line.end(error("unavailable", "this client is closed; connect again"), true);
  }
}

class Session {
  #handle;
  #opened;

  constructor(handle) {
    this.#handle = handle;
    this.#opened = `${handle.id}.${handle.head}`;
    this.key = handle.key;
    this.created = handle.created;
  }

  get id() {
    return this.#handle.id;
  }

  async submit(input, { id = null, ifBusy = "queue", timeout = null } = {}) {
    checkTexts({ id });
    checkChoice("ifBusy", ifBusy, ["queue", "reject", "interrupt", "steer"]);
    if (timeout !== null && !(typeof timeout === "number" && timeout >= 0)) {
      throw error("invalid", "timeout must be a number of seconds, 0 or more");
    }
    const fields = [id ?? newId(), this.#handle.line.pack(input), ifBusy, timeout];
    try {
      // The caller's own id may have been sent before, by another page.
      await this.#handle.call("submit", fields, { again: id !== null });
    } catch (failure) {
      if (failure instanceof Replaced) return new Turn(this.#handle, fields[0], null);
      if (failure !== this.#handle.ended || id !== null) throw failure;
      // The handle may have been detached while the reply was lost, with the turn accepted. A
      // caller's own id proves nothing here: it could be that of another input.
      const turn = this.turn(fields[0]);
      await turn.status().catch(() => Promise.reject(failure));
      return turn;
    }
    return new Turn(this.#handle, fields[0], this.id);
  }

  turn(id) {
    checkTexts({ id: id ?? "" });
    return new Turn(this.#handle, id, this.id);
  }

  async *events({ after = null, follow = true, signal } = {}) {
    checkTexts({ after });
    yield* this.#handle.read({ after: after ?? this.#opened, follow: !!follow, signal });
  }

  async cancel() {
    await this.#handle.call("cancel", []);
  }

  async answer(id, value) {
    checkTexts({ id: id ?? "" });
    await this.#handle.call("answer", [id, this.#handle.line.pack(value)]);
  }

  async reload({ ifBusy = "reject" } = {}) {
    checkChoice("ifBusy", ifBusy, ["reject", "queue"]);
    await this.#handle.call("reconfigure", [null, false, ifBusy]);
  }

  async reconfigure(config, { merge = false, ifBusy = "reject" } = {}) {
    checkChoice("ifBusy", ifBusy, ["reject", "queue"]);
    await this.#handle.call("reconfigure", [this.#handle.line.pack(config), !!merge, ifBusy]);
  }

  async report(fields) {
    for (const field of Object.keys(fields)) checkTexts({ field });
    await this.#handle.call("report", [mapValues(fields, (v) => this.#handle.line.pack(v))]);
  }

  async hold(reason) {
    checkTexts({ reason: reason ?? "" });
    const hold = this.#handle.line.nextId();
    await this.#handle.call("hold", [hold, reason]);
    return async () => void (await this.#handle.call("hold", [hold, null]));
  }

  async detach() {
    await this.#handle.detach();
  }

  async close() {
    await this.#handle.call("close", [], { doneIfGone: true });
  }
}

class Turn {
  #handle;
  #incarnation;
  #outcome = null;

  /** The turn exists only in `incarnation`: in a recreated session, it was interrupted. */
  constructor(handle, id, incarnation) {
    this.#handle = handle;
    this.#incarnation = incarnation;
    this.id = id;
  }

  async *[Symbol.asyncIterator]() {
    const place = { after: "start", turn: this.id, incarnation: this.#incarnation };
    let handle = this.#handle;
    try {
      for (;;) {
        try {
          for await (const event of handle.read(place)) {
            if (event.kind === "turn_ended") this.#outcome = event.data;
            yield event;
            place.after = event.cursor;
          }
          return;
        } catch (failure) {
          if (!(failure instanceof Replaced)) {
            handle = handle.standIn(failure);
            continue;
          }
          const data = await this.status();
          yield { seq: 0, cursor: `${handle.id}.0`, kind: "turn_ended", turn: this.id, data };
          return;
        }
      }
    } finally {
      if (handle !== this.#handle) handle.detach();
    }
  }

  async *outputs() {
    for await (const { kind, data } of this) {
      if (kind === "output") yield data;
      else if (kind === "gap") throw error("gap", `some outputs are missing: ${data.reason}`);
    }
    await this.result();
  }

  status() {
    return this.#await(false);
  }

  async result() {
    const { status, value, error: why } = await this.#await(true);
    if (status !== "completed") throw error(status, why ?? `the turn ended ${status}`);
    return value;
  }

  async cancel() {
    if (!this.#outcome) await this.#call("cancel", [this.id]);
  }

  async #await(wait) {
    if (this.#outcome) return this.#outcome;
    const reply = await this.#call("await", [this.id, wait]);
    return reply ? unpack(reply[0]) : this.#outcome;
  }

  async #call(tag, fields, handle = this.#handle) {
    try {
      return await handle.call(tag, fields, { incarnation: this.#incarnation });
    } catch (failure) {
      if (!(failure instanceof Replaced)) return this.#call(tag, fields, handle.standIn(failure));
      this.#outcome ??= { status: "interrupted", value: null, error: failure.message };
      return null;
    } finally {
      if (handle !== this.#handle) handle.detach();
    }
  }
}

/** One attachment to one session, made again on each connection. */
class Handle {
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

/** The way to a supervisor: one wire after another, for as long as the client lives. */
class Line {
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

/** One WebSocket: frames, acknowledgements, pings, and the requests that wait for a reply. */
class Wire {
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

function newId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

// A malformed field would cost the whole connection, so it is refused here.

function checkTexts(texts) {
  for (const [what, text] of Object.entries(texts)) {
    if (text === null || (typeof text === "string" && /^.{1,256}$/su.test(text))) continue;
    throw error("invalid", `${what} must be text of 1 to 256 characters`);
  }
}

function checkChoice(what, value, choices) {
  if (!choices.includes(value)) throw error("invalid", `${what} must be ${choices.join(" or ")}`);
}

const mapValues = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value)]));

const INFO_FIELDS = `key id state owners viewers turn queued names holds children questions cursor
  last_active parent config report pid due_in why`.split(/\s+/);

function toInfo(fields) {
  const info = Object.fromEntries(INFO_FIELDS.map((name, place) => [name, fields[place]]));
  info.questions = info.questions.map(unpack);
  info.config = unpack(info.config);
  info.report = mapValues(info.report, unpack);
  return info;
}

// MessagePack.

const toUtf8 = new TextEncoder();
const fromUtf8 = new TextDecoder("utf-8", { ignoreBOM: true });
const NUMBERS = "Float32 Float64 Uint8 Uint16 Uint32 BigUint64 Int8 Int16 Int32 BigInt64".split(
  " ",
);
const NUMBER_BYTES = [4, 8, 1, 2, 4, 8, 1, 2, 4, 8];

const unpack = (bytes) => new Decoder(bytes).value();
const pack = (value) => join(write(value, [], 0));

function join(parts) {
  const whole = new Uint8Array(parts.reduce((size, part) => size + part.length, 0));
  parts.reduce((at, part) => (whole.set(part, at), at + part.length), 0);
  return whole;
}

function number(tag, value) {
  const bytes = new Uint8Array(1 + NUMBER_BYTES[tag - 0xca]).fill(tag);
  new DataView(bytes.buffer)[`set${NUMBERS[tag - 0xca]}`](1, value);
  return bytes;
}

/** A length, in the short form where there is one and it fits. */
function head(short, long, length) {
  if (short && length < 16) return [short + length];
  return [long, length >>> 24, length >>> 16, length >>> 8, length];
}

function write(value, parts, depth) {
  if (value?.toJSON) value = value.toJSON();
  if (value instanceof ArrayBuffer) value = new Uint8Array(value);
  if (value === null || value === undefined) parts.push([0xc0]);
  else if (typeof value === "boolean") parts.push([value ? 0xc3 : 0xc2]);
  else if (typeof value === "bigint" || Number.isSafeInteger(value)) parts.push(integer(value));
  else if (typeof value === "number") parts.push(number(0xcb, value));
  else if (typeof value === "string") {
    const bytes = toUtf8.encode(value);
    parts.push(head(0xa0, 0xdb, bytes.length), bytes);
  } else if (value instanceof Uint8Array) parts.push(head(0, 0xc6, value.length), value);
  else if (depth >= MAX_NESTING) throw error("too_large", `a value nests over ${depth} levels`);
  else if (Array.isArray(value)) {
    parts.push(head(0x90, 0xdd, value.length));
    for (const item of value) write(item, parts, depth + 1);
  } else if (Object.prototype.toString.call(value) === "[object Object]") {
    const pairs = Object.entries(value).filter(([, item]) => item !== undefined);
    parts.push(head(0x80, 0xdf, pairs.length));
    for (const pair of pairs) for (const item of pair) write(item, parts, depth + 1);
  } else throw error("invalid", `a ${value.constructor.name} cannot be sent; use plain data`);
  return parts;
}

function integer(value) {
  if (value >= -32 && value < 128) return [Number(value)];
  if (value < -(2n ** 63n) || value >= 2n ** 64n) throw error("invalid", "an integer is too large");
  return number(value < 0 ? 0xd3 : 0xcf, BigInt(value));
}

class Decoder {
  #bytes;
  #at = 0;

  constructor(bytes) {
    this.#bytes = bytes;
  }

  value() {
    const tag = this.#bytes[this.#at++];
    if (tag < 0x80) return tag;
    if (tag < 0x90) return this.#object(tag - 0x80);
    if (tag < 0xa0) return this.#array(tag - 0x90);
    if (tag < 0xc0) return fromUtf8.decode(this.#take(tag - 0xa0));
    if (tag < 0xc4) return tag === 0xc0 ? null : tag === 0xc3;
    if (tag < 0xc7) return this.#take(this.#length(tag - 0xc4)).slice();
    if (tag < 0xca) return this.#extension(this.#length(tag - 0xc7));
    if (tag < 0xd4) return this.#number(tag - 0xca);
    if (tag < 0xd9) return this.#extension(2 ** (tag - 0xd4));
    if (tag < 0xdc) return fromUtf8.decode(this.#take(this.#length(tag - 0xd9)));
    if (tag < 0xde) return this.#array(this.#length(tag - 0xdb));
    if (tag < 0xe0) return this.#object(this.#length(tag - 0xdd));
    return tag - 0x100;
  }

  #take(size) {
    return this.#bytes.subarray(this.#at, (this.#at += size));
  }

  /** A length of 1, 2 or 4 bytes, for a `power` of 0, 1 or 2. */
  #length(power) {
    return this.#take(2 ** power).reduce((sum, byte) => sum * 256 + byte, 0);
  }

  #number(kind) {
    const { buffer, byteOffset } = this.#take(NUMBER_BYTES[kind]);
    const value = new DataView(buffer, byteOffset)[`get${NUMBERS[kind]}`](0);
    return typeof value === "bigint" && Number.isSafeInteger(Number(value)) ? Number(value) : value;
  }

  #array(length) {
    const items = [];
    while (items.length < length) items.push(this.value());
    return items;
  }

  #object(length) {
    const pairs = [];
    while (pairs.length < length) pairs.push([this.value(), this.value()]);
    return Object.fromEntries(pairs);
  }

  /** Not among remoor's values, but an agent can send one. It arrives as its bytes. */
  #extension(size) {
    return this.#take(1 + size).slice(1);
  }
}
