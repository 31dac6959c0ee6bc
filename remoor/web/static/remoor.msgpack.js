// MessagePack.

import { error } from "./remoor.errors.js";

const MAX_NESTING = 128;

const toUtf8 = new TextEncoder();
const fromUtf8 = new TextDecoder("utf-8", { ignoreBOM: true });
const NUMBERS = "Float32 Float64 Uint8 Uint16 Uint32 BigUint64 Int8 Int16 Int32 BigInt64".split(
  " ",
);
const NUMBER_BYTES = [4, 8, 1, 2, 4, 8, 1, 2, 4, 8];

export const unpack = (bytes) => new Decoder(bytes).value();
export const pack = (value) => join(write(value, [], 0));

export function join(parts) {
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
export function head(short, long, length) {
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

export class Decoder {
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
