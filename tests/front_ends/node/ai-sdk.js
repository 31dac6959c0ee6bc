// A page with the AI SDK's chat, which is what `useChat` wraps, and its stock transport and rules.

const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));

function newState(messages) {
  return {
    status: "ready",
    error: undefined,
    messages,
    pushMessage(message) {
      this.messages = [...this.messages, structuredClone(message)];
    },
    popMessage() {
      this.messages = this.messages.slice(0, -1);
    },
    replaceMessage(index, message) {
      this.messages = this.messages.with(index, structuredClone(message));
    },
    snapshot: (value) => structuredClone(value),
  };
}

export function open(ai, { url, token, chat: id, agent }) {
  const base = `${url}/v1/ai-sdk/chat`;
  const headers = { authorization: `Bearer ${token}` };
  const api = agent ? `${base}?agent=${agent}` : base;
  class Chat extends ai.AbstractChat {}
  const newChat = (messages) =>
    new Chat({
      id,
      state: newState(messages),
      transport: new ai.DefaultChatTransport({ api, headers }),
      sendAutomaticallyWhen: (state) =>
        ai.lastAssistantMessageIsCompleteWithApprovalResponses(state) ||
        ai.lastAssistantMessageIsCompleteWithToolCalls(state),
    });
  let chat = newChat([]);

  return {
    send: (text, files) =>
      chat.sendMessage({
        text,
        files: files.map((f) => ({ type: "file", url: f.url, mediaType: f.media_type, filename: f.name })),
      }),
    edit: (index, text) =>
      chat.sendMessage({ text, messageId: chat.messages.filter((m) => m.role === "user").at(index).id }),
    regenerate: () => chat.regenerate(),
    stop: () => chat.stop(),
    close: () => chat.stop(),

    async answer(answers) {
      for (const [id, value] of Object.entries(answers)) {
        if (chat.lastMessage.parts.some((part) => part.approval?.id === id)) {
          await chat.addToolApprovalResponse({ id, approved: value });
        } else {
          await chat.addToolOutput({ tool: "ask", toolCallId: id, output: value });
        }
      }
    },

    async reload(resume) {
      await chat.stop();
      const response = await fetch(`${base}/${encodeURIComponent(id)}/messages`, { headers });
      const messages = await response.json();
      if (messages.length) await ai.validateUIMessages({ messages });
      chat = newChat(messages);
      if (resume) await chat.resumeStream();
    },

    screen() {
      const [items, data] = [[], []];
      let questions = [];
      for (const { role, parts } of chat.messages) {
        if (role === "user") {
          const text = parts.find((part) => part.type === "text")?.text ?? "";
          items.push(["user", text, parts.filter((p) => p.type === "file").map((p) => p.url)]);
          questions = [];
          continue;
        }
        for (const part of parts) {
          if (part.type === "text" || part.type === "reasoning") {
            items.push([part.type, part.text]);
          } else if (part.type === "data-output") {
            data.push(part.data);
          } else if (part.type === "tool-ask") {
            const { value, choices = null } = part.input;
            if (part.state === "input-available") questions.push([part.toolCallId, null, value, choices]);
          } else if (ai.isToolUIPart(part)) {
            const name = part.type.slice("tool-".length);
            const output = part.state === "output-available" ? asText(part.output) : null;
            const failed = part.state === "output-error" || part.state === "output-denied";
            items.push(["tool", name, part.input, output, failed]);
            if (part.state === "approval-requested") questions.push([part.approval.id, name, part.input, null]);
          }
        }
      }
      const busy = chat.status === "submitted" || chat.status === "streaming";
      return { items, data, questions, busy, error: chat.error?.message };
    },
  };
}
