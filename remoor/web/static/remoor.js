// remoor's client for browsers: the supervisor's own protocol, over one WebSocket.
// remoor.d.ts describes what is public. The server sends this and its parts as one file.

import { RemoorError, Replaced, TurnError, error } from "./remoor.errors.js";
import { Handle } from "./remoor.handle.js";
import { Line, newId } from "./remoor.line.js";
import { unpack } from "./remoor.msgpack.js";

export { RemoorError, TurnError };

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
