// What an output means. This is `remoor.parts.read`, plus the shell agent's and ACP agents' outputs.
// A value with a missing, extra or mistyped field is data, which is shown whole.

const TERMINAL_CODES = /\x1b\[[0-?]*[ -/]*[@-~]/g;
const ACP_KINDS = new Map([
  ["agent_message_chunk", "text"],
  ["agent_thought_chunk", "reasoning"],
]);

const isText = (value) => typeof value === "string";

function hasOnly(value, required, optional = []) {
  const allowed = [...required, ...optional];
  return (
    required.every((key) => key in value) &&
    Object.keys(value).every((key) => allowed.includes(key))
  );
}

/** Returns `{ kind, text }` for what runs on as text, and otherwise `{ kind, value }`. */
export function readPart(value) {
  if (isText(value)) return { kind: "text", text: value.replace(TERMINAL_CODES, "") };
  if (value === null || typeof value !== "object") return { kind: "data", value };
  const { type, id, text, stream, sessionUpdate, content } = value;
  if (type === "reasoning" && isText(text) && hasOnly(value, ["type", "text"])) {
    return { kind: "reasoning", text };
  }
  if (["stdout", "stderr"].includes(stream) && isText(text) && hasOnly(value, ["stream", "text"])) {
    return { kind: stream, text: text.replace(TERMINAL_CODES, "") };
  }
  if (ACP_KINDS.has(sessionUpdate) && isText(content?.text)) {
    return { kind: ACP_KINDS.get(sessionUpdate), text: content.text };
  }
  if (isText(sessionUpdate)) return { kind: "update", value };
  if (type === "tool_call" && isText(id) && isText(value.name)) {
    if (hasOnly(value, ["type", "id", "name", "input"])) return { kind: "tool_call", value };
  }
  if (type === "tool_result" && isText(id) && hasOnly(value, ["type", "id"], ["output", "error"])) {
    const worked = "output" in value && (value.error ?? null) === null;
    if (worked || isText(value.error)) return { kind: "tool_result", value };
  }
  return { kind: "data", value };
}

/** The options of an ACP agent's request for permission, or null for any other question. */
export const acpOptions = (value) =>
  value?.toolCall && Array.isArray(value.options)
    ? value.options.filter((it) => it?.optionId)
    : null;
