// Values to and from MessagePack. The library does the encoding; this module decides which
// JavaScript values may be sent, and what each of Python's arrives as.

import { error } from "./remoor.errors.js";
import { Decoder } from "./vendor/msgpack/Decoder.mjs";
import { Encoder } from "./vendor/msgpack/Encoder.mjs";
import { EXT_TIMESTAMP, decodeTimestampToTimeSpec } from "./vendor/msgpack/timestamp.mjs";

const MAX_NESTING = 128;
/** Stands in for the key `__proto__`, which the library refuses. No UTF-8 decodes to this text. */
const PROTO_KEY = "\ud800__proto__";
const LONE_SURROGATES = /\p{Surrogate}/gu;
const utf8 = new TextDecoder("utf-8", { ignoreBOM: true });

/** Throws `invalid` or `too_large` for a value that cannot be sent. */
export function pack(value) {
  return new Encoder({ useBigInt64: true, maxDepth: Infinity }).encode(toPlain(value, 0));
}

export const unpack = (bytes) => fromPlain(new ValueDecoder().decode(bytes));

/** Yields each of the values that follow one another in `bytes`. */
export function* unpackEach(bytes) {
  for (const value of new ValueDecoder().decodeMulti(bytes)) yield fromPlain(value);
}

function toPlain(value, depth) {
  if (value?.toJSON) value = value.toJSON();
  if (value instanceof ArrayBuffer) return new Uint8Array(value);
  if (value === null || value === undefined || value instanceof Uint8Array) return value;
  if (typeof value === "boolean") return value;
  if (typeof value === "string") return wellFormed(value);
  if (typeof value === "bigint" || Number.isSafeInteger(value)) return integer(value);
  if (typeof value === "number") return value;
  if (depth >= MAX_NESTING) throw error("too_large", `a value nests over ${depth} levels`);
  if (Array.isArray(value)) return value.map((item) => toPlain(item, depth + 1));
  if (Object.prototype.toString.call(value) !== "[object Object]") {
    throw error("invalid", `a ${value.constructor.name} cannot be sent; use plain data`);
  }
  const pairs = Object.entries(value).filter(([, item]) => item !== undefined);
  return Object.fromEntries(
    pairs.map(([key, item]) => [wellFormed(key), toPlain(item, depth + 1)]),
  );
}

/** Half an emoji has no UTF-8 form, and the supervisor ends a connection that sends bad UTF-8. */
const wellFormed = (text) => text.replace(LONE_SURROGATES, "\ufffd");

/** The library would send a `number` beyond 32 bits as a float, and wrap a `bigint` beyond 64. */
function integer(value) {
  if (value >= -(2 ** 31) && value < 2 ** 32) return Number(value);
  if (value < -(2n ** 63n) || value >= 2n ** 64n) throw error("invalid", "an integer is too large");
  return BigInt(value);
}

class ValueDecoder extends Decoder {
  constructor() {
    super({ useBigInt64: true, mapKeyConverter: String, extensionCodec: { decode: extension } });
  }

  /** The library's own method drops a byte order mark from the start of a long text. */
  decodeUtf8String(length, headerLength) {
    const text = utf8.decode(this.decodeBinary(length, headerLength));
    return text === "__proto__" ? PROTO_KEY : text;
  }
}

function fromPlain(value) {
  if (typeof value === "bigint") return Number.isSafeInteger(Number(value)) ? Number(value) : value;
  if (value === PROTO_KEY) return "__proto__";
  if (value === null || typeof value !== "object") return value;
  if (value instanceof Uint8Array) return value.slice(); // A view would keep its whole frame alive.
  if (Array.isArray(value)) return value.map(fromPlain);
  return Object.fromEntries(Object.entries(value).map(fromPlain));
}

/** A timestamp arrives as ISO 8601 text, as it does in JSON. Any other extension is its bytes. */
function extension(data, type) {
  if (type !== EXT_TIMESTAMP || ![4, 8, 12].includes(data.length)) return data;
  const { sec, nsec } = decodeTimestampToTimeSpec(data);
  const fraction = nsec ? `.${String(nsec).padStart(9, "0").slice(0, 6)}` : "";
  return new Date(sec * 1000).toJSON()?.replace(".000", fraction) ?? data;
}
