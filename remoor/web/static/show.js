// Elements and values for display. Users' text only ever becomes text nodes.

const TOAST_MS = 6000;
const SOON_SECONDS = 30;
let toastTimer;

export const $ = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** Leaves equal text alone, so that a selection in it survives. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function setState(node, state) {
  node.dataset.tone = state;
  setText(node, state.replace("_", " "));
}

export function toast(error) {
  Object.assign($("toast"), { textContent: error.message, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("toast").hidden = true), TOAST_MS);
}

export function asText(value, limit = 10_000, indent = 0) {
  const text = typeof value === "string" ? value : JSON.stringify(value, plain, indent);
  return text.length > limit ? `${text.slice(0, limit)}…` : text;
}

function plain(_, value) {
  if (value instanceof Uint8Array) return `<${count(value.length, "byte")}>`;
  const odd = typeof value === "bigint" || (typeof value === "number" && !Number.isFinite(value));
  return odd ? String(value) : value;
}

export const count = (n, noun) => `${n.toLocaleString()} ${noun}${n === 1 ? "" : "s"}`;

export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  const two = (n) => String(Math.floor(n)).padStart(2, "0");
  if (whole < 60) return `${whole}s`;
  if (whole < 3600) return `${Math.floor(whole / 60)}m ${two(whole % 60)}s`;
  if (whole < 172_800) return `${Math.floor(whole / 3600)}h ${two((whole % 3600) / 60)}m`;
  return `${Math.floor(whole / 86_400)}d`;
}

/** Notes when an info arrived, so that its countdown can run until the next one. */
export const stamped = (info) => Object.assign(info, { seen: performance.now() });

export function setCountdown(node, info) {
  const left = (info.due_in ?? Infinity) - (performance.now() - info.seen) / 1000;
  setText(node, left === Infinity ? "" : duration(left));
  node.classList.toggle("soon", left < SOON_SECONDS);
}

export const stateOf = (info) => (info.questions.length ? "asking" : info.state);
export const titleOf = (info) => asText(info.report.title || info.key, 300);

/** An ACP agent asks about a tool call, and offers options. */
export const questionText = (value) => asText(value?.toolCall?.title ?? value, 10_000, 2);

export function choicesOf(value) {
  const options = value?.toolCall && Array.isArray(value.options) ? value.options : null;
  const offered = options?.map((option) => [asText(option?.name ?? "?", 80), option?.optionId]);
  return offered ?? Object.entries({ Approve: true, Deny: false });
}
