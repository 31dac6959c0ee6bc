// What a page does with an AG-UI agent, whether it uses that directly or through CopilotKit.
import { randomUUID } from "node:crypto";

function userContent(text, files) {
  const image = (f) => ({ type: "image", source: { type: "url", value: f.url, mimeType: f.media_type } });
  const parts = files.map((f) => ({ ...image(f), metadata: { filename: f.name } }));
  return files.length ? [{ type: "text", text }, ...parts] : text;
}

const urlOf = ({ type, value, mimeType }) => (type === "url" ? value : `data:${mimeType};base64,${value}`);

export class Thread {
  data = [];
  error;

  /** `run` starts a run of the agent, with a `runId` and perhaps a `resume`. */
  use(agent, run) {
    [this.agent, this.run] = [agent, run];
    agent.subscribe({
      onRunInitialized: () => void (this.error = undefined),
      onRunErrorEvent: ({ event }) => void (event.code === "abort" || (this.error = event.message)),
      onCustomEvent: ({ event }) => void (event.name === "output" && this.data.push(event.value)),
    });
  }

  async send(text, files) {
    const message = { id: randomUUID(), role: "user", content: userContent(text, files) };
    await this.#runWith([...this.agent.messages, message]);
  }

  async edit(index, content) {
    const { messages } = this.agent;
    const message = messages.filter((m) => m.role === "user").at(index);
    await this.#runWith([...messages.slice(0, messages.indexOf(message)), { ...message, content }]);
  }

  async regenerate() {
    const { messages } = this.agent;
    this.agent.pendingInterrupts = []; // With a `resume`, the same message goes on with its turn.
    await this.#runWith(messages.slice(0, messages.findLastIndex((m) => m.role === "user") + 1));
  }

  async answer(answers) {
    const resume = Object.entries(answers).map(([interruptId, payload]) => ({
      interruptId,
      status: "resolved",
      payload,
    }));
    await this.run({ runId: randomUUID(), resume });
  }

  async #runWith(messages) {
    const resume = this.agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "cancelled" }));
    this.agent.pendingInterrupts = [];
    this.agent.setMessages(messages);
    this.runId = randomUUID();
    await this.run({ runId: this.runId, ...(resume.length && { resume }) });
  }

  screen() {
    const { messages, pendingInterrupts, isRunning } = this.agent;
    const items = [];
    for (const { role, content, toolCalls = [] } of messages) {
      if (role === "user") {
        const [{ text }, ...files] = typeof content === "string" ? [{ text: content }] : content;
        items.push(["user", text, files.map((file) => urlOf(file.source))]);
      } else if (content && role !== "tool") {
        items.push([role === "assistant" ? "text" : role, content]);
      }
      for (const { id, function: { name, arguments: input } } of toolCalls) {
        const output = messages.find((m) => m.toolCallId === id)?.content ?? null;
        const failed = output?.startsWith('{"error":') ?? false;
        items.push(["tool", name, JSON.parse(input || "null"), failed ? null : output, failed]);
      }
    }
    const calls = messages.flatMap((message) => message.toolCalls ?? []);
    const questions = pendingInterrupts.map(({ id, toolCallId, metadata, responseSchema }) => {
      if (!toolCallId) return [id, null, metadata.value, responseSchema?.enum ?? null];
      const call = calls.find((call) => call.id === toolCallId).function;
      return [id, call.name, JSON.parse(call.arguments), null];
    });
    return { items, data: this.data, questions, busy: isRunning, error: this.error };
  }
}
