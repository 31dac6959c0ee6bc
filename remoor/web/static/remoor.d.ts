/** What travels. Bytes are a `Uint8Array`, and an integer beyond 2^53 is a `bigint`. */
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
}

export interface Client {
  readonly status: Status;
  readonly tenant: string;
  /** Attach to a session, creating it if need be. With no key and no name, a key is made up. */
  open(key?: string | null, options?: OpenOptions): Promise<Session>;
  /** In order of key. A long list comes in pages, and `onPage` gets each as it arrives. */
  sessions(options?: { onPage?(infos: SessionInfo[]): void }): Promise<SessionInfo[]>;
  inspect(key: string): Promise<SessionInfo>;
  bind(name: string, key: string, options?: { expect?: string }): Promise<void>;
  unbind(name: string, options?: { expect?: string }): Promise<void>;
  /** Counts as a disconnect of every session. */
  close(): void;
}

export interface SubmitOptions {
  /** The same id again gives the same turn, or `conflict` if the input differs. */
  id?: string;
  ifBusy?: "queue" | "reject" | "interrupt" | "steer";
  timeout?: number;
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
  /** The incarnation. */
  readonly id: string;
  readonly created: boolean;
  submit(input: unknown, options?: SubmitOptions): Promise<Turn>;
  turn(id: string): Turn;
  /** Each event once and in order, across reconnects, up to `closed`. */
  events(options?: EventsOptions): AsyncGenerator<SessionEvent, void>;
  /** Cancel the running turn and the queued ones. */
  cancel(): Promise<void>;
  answer(questionId: string, value: unknown): Promise<void>;
  reload(options?: { ifBusy?: "reject" | "queue" }): Promise<void>;
  reconfigure(
    config: unknown,
    options?: { merge?: boolean; ifBusy?: "reject" | "queue" },
  ): Promise<void>;
  report(fields: Record<string, unknown>): Promise<void>;
  /** Defer reaping until the function that this gives is called, or the connection ends. */
  hold(reason: string): Promise<() => Promise<void>>;
  detach(): Promise<void>;
  /** End the session and its children, and erase what was stored. */
  close(): Promise<void>;
}

/** Iterating it gives its events, up to `turn_ended`. */
export interface Turn extends AsyncIterable<SessionEvent> {
  readonly id: string;
  /** Throws as `result` does, and `gap` if any are missing. */
  outputs(): AsyncGenerator<Value, void>;
  /** The agent's result, or a `TurnError`. */
  result(): Promise<Value>;
  /** How it stands, without waiting. */
  status(): Promise<Outcome<Ending | "queued" | "running">>;
  cancel(): Promise<void>;
}

export type Ending = "completed" | "failed" | "cancelled" | "timed_out" | "interrupted";

export interface Outcome<S = Ending> {
  status: S;
  value: Value;
  error: string | null;
}

export interface Question {
  id: string;
  value: Value;
  session: string;
}

/** The data of each kind of event. Ignore kinds that you don't know. */
export interface EventData {
  turn_queued: { input: Value };
  turn_started: { input: Value };
  steered: { input: Value };
  output: Value;
  question: Question;
  question_settled: { id: string; how: "answered" | "timed_out" | "withdrawn"; answer: Value };
  turn_ended: Outcome;
  reloaded: { config: Value };
  closed: { reason: string };
  gap: { reason: string; missed: number | null; questions: Question[] };
}

export type SessionEvent = {
  [Kind in keyof EventData]: {
    seq: number;
    cursor: string;
    kind: Kind;
    turn: string | null;
    data: EventData[Kind];
  };
}[keyof EventData];

export interface SessionInfo {
  key: string;
  id: string;
  state: "idle" | "running" | "reloading" | "closing" | "hibernated";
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
}

export class RemoorError extends Error {
  constructor(code: string, message: string);
  readonly code: string;
  readonly retryable: boolean;
}

/** A turn that ended other than `completed`. `code` is its status. */
export class TurnError extends RemoorError {}
