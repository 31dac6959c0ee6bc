// remoor's client for browsers: the supervisor's own protocol, over one WebSocket.
// remoor.d.ts describes what is public.

import { Connection, newId, newKey } from "./remoor.connection.js";
import { RemoorError, StoreReplaced, TurnError, error } from "./remoor.errors.js";
import { DEFAULT_AGENT, Handle } from "./remoor.handle.js";
import { pack, unpack } from "./remoor.values.js";
import { standingOutputs } from "./remoor.outputs.js";

export { RemoorError, TurnError };

/** What `await using` calls. Where the browser lacks the symbol, compilers use this stand-in. */
const ASYNC_DISPOSE = Symbol.asyncDispose ?? Symbol.for("Symbol.asyncDispose");
const SESSION_STATES = ["idle", "running", "reloading", "waiting", "closing", "hibernated"];
/** How many sessions a purge closes at a time. */
const CLOSED_AT_ONCE = 128;
/** How often a fork starts over, if its turn goes out of reach while it is being copied. */
const FORK_TRIES = 5;
const MAX_CONTEXT_BYTES = 512 * 1024;

export async function connect(url = new URL(".", import.meta.url), options = {}) {
  const address = new URL(url, globalThis.location?.href);
  address.protocol = address.protocol.replace("http", "ws");
  address.pathname = address.pathname.replace(/(\/v1\/ws)?\/?$/, "/v1/ws");
  address.hash = "";
  const connection = new Connection(address, options);
  try {
    await connection.ready();
  } catch (failure) {
    connection.end(failure);
    throw failure;
  }
  return new Client(connection);
}

class Client {
  #connection;

  constructor(connection) {
    this.#connection = connection;
  }

  get status() {
    return this.#connection.status;
  }

  get tenant() {
    return this.#connection.tenant;
  }

  get user() {
    return this.#connection.user;
  }

  get prefix() {
    return this.#connection.prefix;
  }

  get agents() {
    return [...this.#connection.agents];
  }

  async open(key = null, options = {}) {
    const { name = null, role = "owner", create = true, takeover = false } = options;
    const { config = null, onDisconnect = null, parent = null, agent = null } = options;
    if (key !== null && name !== null) throw error("invalid", "give a key or a name, not both");
    checkTexts({ key, name, parent, agent });
    if (name === null) key ??= newKey(this.#connection.prefix, parent);
    checkChoice("role", role, ["owner", "viewer", "caller"]);
    checkChoice("onDisconnect", onDisconnect ?? "detach", ["detach", "close", "keep"]);
    const handle = new Handle(this.#connection, name, role);
    const packed = config === null ? null : this.#connection.pack(config);
    const fields = [key, name, role, !!create, !!takeover, packed, onDisconnect, parent];
    await handle.open([...fields, null, null, agent], [agent !== null && "agents"]);
    return new Session(handle);
  }

  async sessions({ limit = null, after = null, prefix = "", ...options } = {}) {
    const { state = null, order = "key", onPage } = options;
    checkPage(limit, after);
    checkPrefix(prefix);
    checkChoice("state", state ?? "idle", SESSION_STATES);
    checkChoice("order", order, ["key", "recent"]);
    const features = [(limit || prefix || state || order !== "key") && "paging"];
    const all = [];
    do {
      const fields = [after ?? "", limit && limit - all.length, prefix, state, order];
      const [infos, more, next] = await this.#connection.call("list", fields, { features });
      const page = infos.map(toInfo);
      onPage?.(page);
      all.push(...page);
      after = more ? (next ?? page.at(-1).key) : null; // The first release sends no `next`.
    } while (after !== null && all.length !== limit);
    return Object.defineProperty(all, "next", { value: after });
  }

  async questions({ limit = null, after = null } = {}) {
    checkPage(limit, after);
    const all = [];
    do {
      const fields = [after ?? "", limit && limit - all.length];
      const [page, next] = await this.#connection.call("inbox", fields, { features: ["inbox"] });
      all.push(...page.map(unpack));
      after = next;
    } while (after !== null && all.length !== limit);
    return Object.defineProperty(all, "next", { value: after });
  }

  async inspect(key) {
    checkTexts({ key: key ?? "" });
    const [[info]] = await this.#connection.call("inspect", [key]);
    return toInfo(info);
  }

  async bind(name, key, { expect = null } = {}) {
    checkTexts({ name: name ?? "", key: key ?? "", expect });
    await this.#connection.call("bind", [name, key, expect]);
  }

  async unbind(name, { expect = null } = {}) {
    checkTexts({ name: name ?? "", expect });
    await this.#connection.call("unbind", [name, expect]);
  }

  async purge(prefix) {
    checkPrefix(prefix);
    // All are listed first, or a child that closes with its parent might not be counted. With a
    // limit, a supervisor that is too old to finish the purge refuses before anything closes.
    const all = await this.sessions({ prefix, limit: Number.MAX_SAFE_INTEGER });
    for (let start = 0; start < all.length; start += CLOSED_AT_ONCE) {
      await Promise.all(all.slice(start, start + CLOSED_AT_ONCE).map(({ key }) => this.#close(key)));
    }
    await this.#connection.call("purge", [prefix], { features: ["purge"] });
    return all.length;
  }

  async #close(key) {
    let session;
    try {
      session = await this.open(key, { role: "caller", create: false });
      await session.close();
    } catch (failure) {
      await session?.detach();
      if (failure.code !== "not_found") throw failure;
    }
  }

  close() {
    this.#connection.end(error("unavailable", "this client is closed; connect again"), true);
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

  get agent() {
    return this.#handle.agent;
  }

  async submit(input, { id = null, ifBusy = "queue", timeout = null, ...options } = {}) {
    const { replaces = null, context = null, traceparent = null, target = null } = options;
    checkTexts({ id, replaces, traceparent, target });
    checkChoice("ifBusy", ifBusy, ["queue", "reject", "interrupt", "steer"]);
    checkSeconds({ timeout });
    const packed = this.#handle.connection.pack(input);
    const meta = metadata(context, traceparent && { traceparent });
    const fields = [id ?? newId(), packed, ifBusy, timeout, 0, replaces, meta, target];
    const features = [replaces && "rewind", context !== null && "context", target && "target"];
    if (this.#handle.ended) throw this.#handle.ended;
    try {
      // The caller's own id may have been sent before, by another page.
      await this.#handle.call("submit", fields, { again: id !== null, features });
    } catch (failure) {
      if (failure instanceof StoreReplaced) return new Turn(this.#handle, fields[0], null);
      if (failure !== this.#handle.ended || id !== null) throw failure;
      // The turn may have been accepted, its reply lost, and the handle then detached, so ask for
      // it. That works only for an id made up here: the caller's could belong to another input.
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

  async turns({ last = 20, before = null, beforeNumber = null } = {}) {
    checkCount("last", last);
    if (beforeNumber !== null) checkCount("beforeNumber", beforeNumber);
    checkTexts({ before });
    const all = [];
    for (let more = true, page; more && all.length < last; before = all[0]?.id) {
      const fields = [last - all.length, before, beforeNumber];
      [page, more] = await this.#handle.call("history", fields, { features: ["turns"] });
      all.unshift(...page.map(toTurnInfo));
    }
    return all;
  }

  async fork(key = null, { at = null } = {}) {
    checkTexts({ key, at });
    const { connection, role } = this.#handle;
    const fields = [key ?? newKey(connection.prefix), null, role, true, false, ...Array(6).fill(null)];
    for (let tries = 1; ; tries++) {
      const [cursor] = await this.#handle.call("locate", [at], { features: ["fork"] });
      const handle = new Handle(connection, null, role);
      try {
        await handle.open([...fields, [this.key, cursor]], ["fork"]);
        return new Session(handle);
      } catch (failure) {
        if (!["gap", "not_found"].includes(failure.code) || tries === FORK_TRIES) throw failure;
      }
    }
  }

  async *events({ after = null, follow = true, signal } = {}) {
    checkTexts({ after });
    yield* this.#handle.read({ after: after ?? this.#opened, follow: !!follow, signal });
  }

  async cancel() {
    await this.#handle.call("cancel", []);
  }

  async answer(id, value, { context = null } = {}) {
    checkTexts({ id: id ?? "" });
    const fields = [id, this.#handle.connection.pack(value), metadata(context)];
    await this.#handle.call("answer", fields, { features: [context !== null && "context"] });
  }

  async schedule(input, options = {}) {
    const { after = null, every = null, cron = null, tz = "UTC", ifBusy = "queue" } = options;
    const id = options.id ?? newId();
    const at = options.at instanceof Date ? options.at.getTime() / 1000 : (options.at ?? null);
    checkTexts({ id, cron, tz: tz ?? "" });
    checkSeconds({ after, at, every });
    checkChoice("ifBusy", ifBusy, ["queue", "reject", "interrupt", "steer"]);
    const fields = [id, this.#handle.connection.pack(input), [after, at, every, cron, tz], ifBusy];
    await this.#handle.call("schedule", fields, { features: ["schedules"] });
    return id;
  }

  async unschedule(id) {
    checkTexts({ id: id ?? "" });
    await this.#handle.call("unschedule", [id], { features: ["schedules"] });
  }

  async reload({ ifBusy = "reject" } = {}) {
    checkChoice("ifBusy", ifBusy, ["reject", "queue"]);
    await this.#handle.call("reconfigure", [null, false, ifBusy]);
  }

  async reconfigure(config, { merge = false, ifBusy = "reject" } = {}) {
    checkChoice("ifBusy", ifBusy, ["reject", "queue"]);
    const packed = this.#handle.connection.pack(config);
    await this.#handle.call("reconfigure", [packed, !!merge, ifBusy]);
  }

  async report(fields) {
    for (const field of Object.keys(fields)) checkTexts({ field });
    const packed = mapValues(fields, (value) => this.#handle.connection.pack(value));
    await this.#handle.call("report", [packed]);
  }

  async hold(reason) {
    checkTexts({ reason: reason ?? "" });
    const hold = this.#handle.connection.nextId();
    await this.#handle.call("hold", [hold, reason]);
    return async () => void (await this.#handle.call("hold", [hold, null]));
  }

  async detach() {
    await this.#handle.detach();
  }

  async [ASYNC_DISPOSE]() {
    await this.detach();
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

  [Symbol.asyncIterator]() {
    return this.#events();
  }

  async *events({ after = null, follow = true, signal } = {}) {
    checkTexts({ after });
    yield* this.#events({ after: after ?? "start", follow: !!follow, signal });
  }

  async *#events(options) {
    const place = { after: "start", turn: this.id, incarnation: this.#incarnation, ...options };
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
          if (!(failure instanceof StoreReplaced)) {
            handle = handle.fallback(failure);
            continue;
          }
          const data = await this.status();
          const cursor = `${handle.id}.0`;
          yield { seq: 0, cursor, kind: "turn_ended", turn: this.id, data, time: null, user: null };
          return;
        }
      }
    } finally {
      if (handle !== this.#handle) handle.detach();
    }
  }

  async *outputs({ onWithdraw } = {}) {
    const ahead = { ranges: [] };
    yield* standingOutputs(this.#events({ ahead }), ahead, onWithdraw);
    await this.result();
  }

  status() {
    return this.#await(false);
  }

  async result({ signal } = {}) {
    const { status, value, error: why } = await this.#await(true, signal);
    if (status !== "completed") throw error(status, why ?? `the turn ended ${status}`);
    return value;
  }

  async cancel() {
    if (!this.#outcome) await this.#call("cancel", [this.id]);
  }

  async #await(wait, signal) {
    if (this.#outcome) return this.#outcome;
    const reply = await this.#call("await", [this.id, wait], signal);
    return reply ? unpack(reply[0]) : this.#outcome;
  }

  async #call(tag, fields, signal, handle = this.#handle) {
    try {
      return await handle.call(tag, fields, { incarnation: this.#incarnation, signal });
    } catch (failure) {
      if (!(failure instanceof StoreReplaced)) {
        return this.#call(tag, fields, signal, handle.fallback(failure));
      }
      this.#outcome ??= { status: "interrupted", value: null, error: failure.message };
      return null;
    } finally {
      if (handle !== this.#handle) handle.detach();
    }
  }
}

// The supervisor ends a connection that sends a malformed field, which would fail every other call
// on it. So arguments are checked here.

function checkTexts(texts) {
  for (const [what, text] of Object.entries(texts)) {
    if (text === null || (typeof text === "string" && /^.{1,256}$/su.test(text))) continue;
    throw error("invalid", `${what} must be text of 1 to 256 characters`);
  }
}

function checkPrefix(prefix) {
  if (prefix !== "") checkTexts({ prefix: prefix ?? "" });
}

function checkCount(what, value) {
  if (Number.isSafeInteger(value) && value >= 1) return;
  throw error("invalid", `${what} must be a whole number from 1`);
}

function checkPage(limit, after) {
  if (limit !== null) checkCount("limit", limit);
  if (after !== null && (typeof after !== "string" || after.length > 1024)) {
    throw error("invalid", "after must be the `next` of a page");
  }
}

function metadata(context, trace = null) {
  if (context === null) return trace && [trace];
  const packed = pack(context);
  if (packed.length <= MAX_CONTEXT_BYTES) return [trace, packed];
  throw error("too_large", `a context has at most ${MAX_CONTEXT_BYTES} bytes`);
}

function checkSeconds(numbers) {
  for (const [what, seconds] of Object.entries(numbers)) {
    if (seconds === null || (typeof seconds === "number" && seconds >= 0)) continue;
    throw error("invalid", `${what} must be a number of seconds, 0 or more`);
  }
}

function checkChoice(what, value, choices) {
  if (!choices.includes(value)) throw error("invalid", `${what} must be ${choices.join(" or ")}`);
}

const mapValues = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value)]));

const INFO_FIELDS = `key id state owners viewers turn queued names holds children questions cursor
  last_active parent config report pid due_in why agent schedules steps`.split(/\s+/);

function toInfo(fields) {
  const info = Object.fromEntries(INFO_FIELDS.map((name, place) => [name, fields[place]]));
  info.agent ??= DEFAULT_AGENT;
  info.schedules ??= [];
  info.steps ??= [];
  info.questions = info.questions.map(unpack);
  info.config = unpack(info.config);
  info.report = mapValues(info.report, unpack);
  return info;
}

function toTurnInfo([id, number, packed, outcome, ...rest]) {
  const [user, submitted, started, ended, replaced, cursor] = rest;
  const { status = null, value = null, error = null } = outcome ? unpack(outcome) : {};
  const head = { id, number, input: packed && unpack(packed), status, value, error };
  return { ...head, user, submitted, started, ended, replaced, cursor };
}
