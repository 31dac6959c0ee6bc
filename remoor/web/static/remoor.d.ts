/// <reference lib="esnext.disposable" />

/** What can be sent. Bytes are a `Uint8Array`, and an integer beyond 2^53 is a `bigint`. */
export type Value =
  null | boolean | number | bigint | string | Uint8Array | Value[] | { [key: string]: Value };

export type Status = "connected" | "reconnecting" | "closed";

export interface ConnectOptions {
  /** Without one, the browser's cookies authenticate. */
  token?: string | null;
  /** Seconds that a call waits for a supervisor before it fails `unavailable`. Default 10. */
  timeout?: number | null;
  /** Seconds to keep reconnecting after a loss. Default null: for ever. */
  reconnect?: number | null;
  onStatus?(status: Status, error?: RemoorError): void;
}

/** `url` is where the app is mounted. By default, the folder that served this module. */
export function connect(url?: string | URL, options?: ConnectOptions): Promise<Client>;

export interface OpenOptions {
  /** Open whichever session this name points to. The key must then be null. */
  name?: string;
  /** Applies only on creation. */
  config?: unknown;
  onDisconnect?: "detach" | "close" | "keep";
  role?: "owner" | "viewer" | "caller";
  create?: boolean;
  takeover?: boolean;
  parent?: string;
  /**
   * The agent of a new session: by default its parent's, or else the first. An unknown name throws
   * `invalid`, and another name for an existing session throws `conflict`.
   */
  agent?: string;
}

export interface SessionsOptions {
  /** How many to give. Only the last page has fewer. By default, all. */
  limit?: number;
  /** The `next` of the page before, which must have had the same `order`. */
  after?: string | null;
  /** Only the sessions whose keys start with this. */
  prefix?: string;
  state?: SessionInfo["state"];
  /** By key, which is the default, or the last active first. */
  order?: "key" | "recent";
  /** A long list arrives in pieces, and this gets each. */
  onPage?(infos: SessionInfo[]): void;
}

/** `next` is the `after` of the next page, or null if this is the last. */
export type Page<Item> = Item[] & { readonly next: string | null };

export interface Client {
  readonly status: Status;
  readonly tenant: string;
  /** Who this client acts as: the `user` of its token's grant. */
  readonly user: string | null;
  /** What the keys and names that it reaches start with. Made-up keys do too. */
  readonly prefix: string;
  /** The names of the served agents that this client may use. */
  readonly agents: string[];
  /** Attach to a session, creating it if need be. With no key and no name, a key is made up. */
  open(key?: string | null, options?: OpenOptions): Promise<Session>;
  /** Describe the tenant's sessions, without waking any. */
  sessions(options?: SessionsOptions): Promise<Page<SessionInfo>>;
  /** The inbox: the open questions that this client may answer, oldest first. It wakes nothing. */
  questions(options?: { limit?: number; after?: string | null }): Promise<Page<Question>>;
  /** Describe one session, without attaching to it. Throws `not_found` if there is none. */
  inspect(key: string): Promise<SessionInfo>;
  /** Point a name at a session. With `expect`: `conflict`, unless it now points to that key. */
  bind(name: string, key: string, options?: { expect?: string }): Promise<void>;
  /** Remove a name. Its session stays. */
  unbind(name: string, options?: { expect?: string }): Promise<void>;
  /**
   * Close and erase every session whose key starts so ("" is the whole tenant), with their names
   * and children, and resolve to their number. If it throws, call it again to finish.
   */
  purge(prefix: string): Promise<number>;
  /** Disconnect, which detaches every handle. */
  close(): void;
}

export interface SubmitOptions {
  /** The same id again gives the same turn, or `conflict` if the input differs. */
  id?: string;
  ifBusy?: "queue" | "reject" | "interrupt" | "steer";
  timeout?: number;
  /**
   * The id of an earlier turn, to edit or regenerate it: a fresh agent runs this one, with the
   * state as it was before that turn. Throws `busy` while there is a turn, and `gap` beyond the
   * policy's `rewind`.
   */
  replaces?: string;
  /** The turn to interrupt or steer. If another one is running, this throws `conflict`. */
  target?: string;
  /** For `turn.context`: an access token and the like. It is never stored, logged or shown. */
  context?: Record<string, unknown>;
  /** A W3C `traceparent`. If the workers use OpenTelemetry, the turn's span is a child of it. */
  traceparent?: string;
}

/** Give exactly one of `after`, `at`, `every` and `cron`. */
export interface ScheduleOptions {
  /** By default one is made up. A schedule that has this id already is replaced. */
  id?: string;
  /** Fire once, in this many seconds. */
  after?: number;
  /** Fire once, at this time. A number is a Unix time in seconds. */
  at?: number | Date;
  /** Fire at this interval in seconds, beginning one interval from now. */
  every?: number;
  /** Fire whenever these five fields match, as in "0 9 * * MON-FRI". */
  cron?: string;
  /** The time zone of `cron`, such as "Europe/Berlin". Default "UTC". */
  tz?: string;
  ifBusy?: "queue" | "reject" | "interrupt" | "steer";
}

export interface EventsOptions {
  /** A cursor, or "start". By default, since this handle was opened. */
  after?: string;
  /** With false, end at the present. */
  follow?: boolean;
  signal?: AbortSignal;
}

export interface Session {
  readonly key: string;
  /** The id of this incarnation. A later session with the same key has another. */
  readonly id: string;
  /** The name of its agent. An agent that is served alone is "default". */
  readonly agent: string;
  /** Whether the `open` that gave this handle created the session. */
  readonly created: boolean;
  /** Give the agent an input. Resolves as soon as the session has accepted it. */
  submit(input: unknown, options?: SubmitOptions): Promise<Turn>;
  /** The turn with this id, whoever submitted it. If there is none, its calls throw `not_found`. */
  turn(id: string): Turn;
  /** The `last` turns (20), or those before the turn with an id or a number. The oldest is first. */
  turns(options?: { last?: number; before?: string; beforeNumber?: number }): Promise<TurnInfo[]>;
  /**
   * Create an independent session with this one's agent and config, and with its state and log as
   * they were after the turn `at`, or the last that ended. Throws `conflict` if the key exists.
   */
  fork(key?: string | null, options?: { at?: string }): Promise<Session>;
  /** Each event once and in order, across reconnects, up to `closed`. */
  events(options?: EventsOptions): AsyncGenerator<SessionEvent, void>;
  /** Cancel the running turn and the queued ones. */
  cancel(): Promise<void>;
  /**
   * The first answer wins, and a later one throws `conflict`. The question stays open after
   * `invalid`, for a value outside its `choices`, and `forbidden`, for a user outside its `users`.
   * A `context` replaces that of the turn that asked.
   */
  answer(
    questionId: string,
    value: unknown,
    options?: { context?: Record<string, unknown> },
  ): Promise<void>;
  /** Have an input submitted later, once or repeatedly. Resolves to the schedule's id. */
  schedule(input: unknown, options: ScheduleOptions): Promise<string>;
  /** Remove a schedule, if there is one with this id. */
  unschedule(id: string): Promise<void>;
  /** Stop the agent and start a fresh one. During a turn it throws `busy`, unless queued. */
  reload(options?: { ifBusy?: "reject" | "queue" }): Promise<void>;
  /** Replace the config, or merge keys into it, and reload. On `failed` the old config stays. */
  reconfigure(
    config: unknown,
    options?: { merge?: boolean; ifBusy?: "reject" | "queue" },
  ): Promise<void>;
  /** Merge fields, such as `title`, into `SessionInfo.report`. */
  report(fields: Record<string, unknown>): Promise<void>;
  /** Defer reaping until the function that this gives is called, or the connection ends. */
  hold(reason: string): Promise<() => Promise<void>>;
  /** Disconnect this handle. One that is merely dropped stays attached until its client closes. */
  detach(): Promise<void>;
  /** `await using session = await client.open(key)` detaches at the end of the block. */
  [Symbol.asyncDispose](): Promise<void>;
  /** End the session and its children, and erase what was stored. */
  close(): Promise<void>;
}

/** Iterating it gives its events, up to `turn_ended`. */
export interface Turn extends AsyncIterable<SessionEvent> {
  readonly id: string;
  /** Its events from the first, or after a cursor. Without `follow`, they end at the present. */
  events(options?: EventsOptions): AsyncGenerator<SessionEvent, void>;
  /**
   * Throws as `result` does, and `gap` if any are missing. Outputs that a durable turn has withdrawn
   * are skipped. If some were yielded already, `onWithdraw` gets their places, from 0, among all that
   * were yielded. Without it, this throws `withdrawn`.
   */
  outputs(options?: { onWithdraw?: (positions: number[]) => unknown }): AsyncGenerator<Value, void>;
  /** The agent's result, or a `TurnError`. Aborting `signal` ends the wait, and not the turn. */
  result(options?: { signal?: AbortSignal }): Promise<Value>;
  /** Its present status, without waiting for its end. */
  status(): Promise<Outcome<Ending | "queued" | "running">>;
  /** Cancel this turn only, running or queued. Harmless once it has ended. */
  cancel(): Promise<void>;
}

export type Ending = "completed" | "failed" | "cancelled" | "timed_out" | "interrupted";

export interface Outcome<S = Ending> {
  status: S;
  value: Value;
  error: string | null;
}

/** Times are Unix times, in seconds. A field that was not kept is null. */
export interface TurnInfo {
  id: string;
  /** 1, 2, 3... in the order in which the session accepted its turns. */
  number: number;
  input: Value;
  status: Ending | "queued" | "running" | null;
  value: Value;
  error: string | null;
  user: string | null;
  submitted: number | null;
  started: number | null;
  ended: number | null;
  /** A submit with `replaces` has taken the session back to before this turn. */
  replaced: boolean;
  /** The place just before its first event, for `events`. */
  cursor: string;
}

export interface Question {
  id: string;
  value: Value;
  /** The key of the session that asked. */
  session: string;
  /** The permitted answers, if the agent has limited them. */
  choices?: Value[];
  /** Who may answer, if the agent has limited that. */
  users?: string[];
}

/** The data of each kind of event. Ignore kinds that you don't know. */
export interface EventData {
  turn_queued: { input: Value };
  turn_started: { input: Value; replaces?: string };
  steered: { input: Value };
  output: Value;
  question: Question;
  question_settled: { id: string; how: "answered" | "timed_out" | "withdrawn"; answer: Value };
  turn_suspended: { until: number | null };
  turn_resumed: { attempt: number; withdrawn: [first: number, last: number][] };
  turn_ended: Outcome;
  reloaded: { config: Value };
  closed: { reason: string };
  /** In place of a question from a child whose key is outside this client's prefix. */
  hidden: Record<string, never>;
  gap: { reason: string; missed: number | null; questions: Question[] };
}

export type SessionEvent = {
  [Kind in keyof EventData]: {
    seq: number;
    cursor: string;
    kind: Kind;
    turn: string | null;
    data: EventData[Kind];
    /** Unix time, in seconds. Null for a gap, and for an event that was stored without one. */
    time: number | null;
    /** Who submitted, steered, answered or, for a `turn_ended`, cancelled. Null if unknown. */
    user: string | null;
  };
}[keyof EventData];

export interface SessionInfo {
  key: string;
  id: string;
  state: "idle" | "running" | "waiting" | "reloading" | "closing" | "hibernated";
  owners: number;
  viewers: number;
  turn: string | null;
  queued: string[];
  names: string[];
  holds: string[];
  children: string[];
  questions: Question[];
  cursor: string;
  last_active: number;
  parent: string | null;
  config: Value;
  report: Record<string, Value>;
  pid: number | null;
  due_in: number | null;
  why: string;
  agent: string;
  /** The earliest first. `next` is a Unix time in seconds. */
  schedules: { id: string; next: number; user: string | null }[];
  /** If the running turn is durable, the names of its last 10 finished steps, in order. */
  steps: string[];
}

export class RemoorError extends Error {
  constructor(code: string, message: string);
  readonly code: string;
  readonly retryable: boolean;
}

/** A turn that ended other than `completed`. `code` is its status. */
export class TurnError extends RemoorError {}
