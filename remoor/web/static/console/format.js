// Values, times and errors as text, and typed text as a value.

const SHOWN_BYTES = 256;
/** These reorder the text around them, which could disguise what a tool call does. */
const DIRECTION_MARKS = /[\u202a-\u202e\u2066-\u2069]/g;

/** Text as it is, and any other value as JSON. With an `indent`, that takes several lines. */
export const asText = (value, indent = "") =>
  typeof value === "string" ? value : asJson(value, indent);

/** Unlike `JSON.stringify`, this writes big integers, NaN and bytes. */
export function asJson(value, indent = "", margin = "\n") {
  if (typeof value === "string") return quoted(value);
  if (value === null || typeof value !== "object") return String(value);
  if (value instanceof Uint8Array) return hex(value);
  const inner = (item) => asJson(item, indent, margin + indent);
  const [open, close, items] = Array.isArray(value)
    ? ["[", "]", value.map(inner)]
    : ["{", "}", Object.entries(value).map(([key, item]) => `${quoted(key)}: ${inner(item)}`)];
  if (!indent || !items.length) return open + items.join(", ") + close;
  return open + margin + indent + items.join(`,${margin}${indent}`) + margin + close;
}

/** JSON on one line if that is short, and else on several. */
export function asReadableJson(value) {
  const line = asJson(value);
  return line.length <= 60 ? line : asJson(value, "  ");
}

const quoted = (text) =>
  JSON.stringify(text).replace(DIRECTION_MARKS, (mark) => `\\u${mark.charCodeAt().toString(16)}`);

function hex(bytes) {
  const digits = Array.from(bytes.subarray(0, SHOWN_BYTES), (byte) => twoDigits(byte, 16));
  return `<${count(bytes.length, "byte")}: ${digits.join("")}${bytes.length > SHOWN_BYTES ? "…" : ""}>`;
}

/** Unlike plain `JSON.parse`, this keeps the digits of an integer beyond 2^53. */
export const parseJson = (text) =>
  JSON.parse(text, (_, value, context) =>
    !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source)
      ? BigInt(context.source)
      : value,
  );

export const shorten = (text, limit) => (text.length > limit ? `${text.slice(0, limit)}…` : text);

export const count = (number, noun) =>
  `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;

const twoDigits = (number, base) => Math.floor(number).toString(base).padStart(2, "0");

export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  if (whole < 60) return `${whole}s`;
  if (whole < 3600) return `${Math.floor(whole / 60)}m ${twoDigits(whole % 60)}s`;
  if (whole < 172_800) return `${Math.floor(whole / 3600)}h ${twoDigits((whole % 3600) / 60)}m`;
  return `${Math.floor(whole / 86_400)}d ${Math.floor((whole % 86_400) / 3600)}h`;
}

export function ago(unix) {
  const seconds = Date.now() / 1000 - unix;
  return seconds < 5 ? "now" : `${duration(seconds).split(" ")[0]} ago`;
}

const TIME = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const DATE_AND_TIME = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "short",
});

/** Today's times are given without their date. */
export function dateAndTime(unix) {
  const date = new Date(unix * 1000);
  if (Number.isNaN(date.getTime())) return "the far future";
  return (date.toDateString() === new Date().toDateString() ? TIME : DATE_AND_TIME).format(date);
}

/** The number of the event that a cursor points to. */
export const seqOf = (cursor) => Number(cursor.split(".")[1]);

export const titleOf = (info) => shorten(asText(info.report.title || info.key), 300);

/** A session that waits for an answer stands out, whatever else it is doing. */
export const stateOf = (info) => (info.questions.length ? "asking" : info.state);

/** The supervisor's messages begin in lower case and have no full stop. */
export const sentence = (text) =>
  text.replace(/^./, (first) => first.toUpperCase()).replace(/[^.?!]$/, "$&.");

export const UNREACHABLE = "The supervisor cannot be reached. Try again when it is back.";

export const explain = (error) =>
  error.message.startsWith("nothing served") ? UNREACHABLE : sentence(error.message);
