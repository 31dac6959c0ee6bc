// The errors of the client.

const RETRYABLE = ["busy", "children_attached", "withdrawn", "capacity", "unavailable"];
const TURN_CODES = ["failed", "cancelled", "timed_out", "interrupted"];

/** What a request fails with when its connection ends. It is then sent again. */
export const LOST = Symbol("lost");

export class RemoorError extends Error {
  constructor(code, message) {
    super(message);
    this.name = "RemoorError";
    this.code = code;
    this.retryable = RETRYABLE.includes(code);
  }
}

export class TurnError extends RemoorError {}

/** The request may have reached a supervisor whose store is gone, so its outcome is unknown. */
export class StoreReplaced extends RemoorError {
  constructor() {
    super("unavailable", "the supervisor was replaced, with its store, before it replied");
  }
}

export const error = (code, message) =>
  new (TURN_CODES.includes(code) ? TurnError : RemoorError)(code, message);

/** `askAgain` says that another supervisor is about to serve the request. */
export const refusal = (code, message, askAgain) =>
  Object.assign(error(code, message), { askAgain });
