// A chat page with the AI SDK's `useChat`, unmodified. ../shop.py says how to run it.
import { useChat } from "@ai-sdk/react";
import {
  DefaultChatTransport,
  getToolName,
  isToolUIPart,
  lastAssistantMessageIsCompleteWithApprovalResponses as hasAnswersToSend,
} from "ai";
import { useEffect } from "react";
import { createRoot } from "react-dom/client";

const server = globalThis.REMOOR_URL ?? "http://127.0.0.1:8080";
const api = `${server}/v1/ai-sdk/chat`;
const headers = { Authorization: "Bearer dev" };
const transport = new DefaultChatTransport({ api, headers });

function Chat({ id, history }) {
  const chat = useChat({
    id,
    transport,
    messages: history,
    resume: true,
    sendAutomaticallyWhen: hasAnswersToSend,
  });
  const { messages, status, error } = chat;
  const busy = status === "submitted" || status === "streaming";
  const offline = error instanceof TypeError; // That is how `fetch` reports a lost connection.

  // Sending again is safe, because the server runs the same message or answer only once.
  useEffect(() => {
    if (!offline) return;
    const unsent = messages.at(-1)?.role === "user" || hasAnswersToSend({ messages });
    const timer = setTimeout(() => (unsent ? chat.sendMessage() : chat.resumeStream()), 1000);
    return () => clearTimeout(timer);
  }, [error]);

  function send(form) {
    chat.sendMessage({ text: form.get("text") });
  }

  // `chat.stop()` would only stop listening, like closing the page.
  function cancel() {
    fetch(`${server}/v1/sessions/${encodeURIComponent(id)}/cancel`, { method: "POST", headers });
  }

  return (
    <>
      <header>
        <h1>Shop assistant</h1>
        <a href={location.pathname}>New chat</a>
      </header>
      <div className="scroll">
        <div className="messages" role="log">
          {messages.length === 0 && <p className="quiet">Try “Please refund order 1042”.</p>}
          {messages.map((message) => (
            <div key={message.id} className={`message ${message.role}`}>
              {message.parts.map((part, index) => (
                <Part key={index} part={part} chat={chat} isLast={message === messages.at(-1)} />
              ))}
            </div>
          ))}
        </div>
      </div>
      {error && (
        <p className="quiet" role="status">
          {offline ? "Reconnecting…" : `Something went wrong: ${error.message}`}
        </p>
      )}
      <form action={send}>
        <input name="text" aria-label="Message" autoComplete="off" autoFocus required />
        {busy && <button type="button" onClick={cancel}>Stop</button>}
        <button className="primary" disabled={busy}>Send</button>
      </form>
    </>
  );
}

function Part({ part, chat, isLast }) {
  if (part.type === "text") return <p>{part.text}</p>;
  if (!isToolUIPart(part)) return null;
  const answer = (approved) => chat.addToolApprovalResponse({ id: part.approval.id, approved });
  return (
    <div className="tool">
      <code>{getToolName(part)}({JSON.stringify(part.input)})</code>
      {part.state === "approval-requested" && isLast ? (
        <div className="choices">
          <button className="primary" onClick={() => answer(true)}>Approve</button>
          <button onClick={() => answer(false)}>Refuse</button>
        </div>
      ) : (
        <span className="quiet">{outcome(part)}</span>
      )}
    </div>
  );
}

function outcome({ state, output, errorText }) {
  if (state === "output-available") return typeof output === "string" ? output : JSON.stringify(output);
  if (state === "output-error") return errorText;
  return state === "output-denied" || state === "approval-requested" ? "Not approved." : "Working…";
}

// The chat's id is in the address, so a reload or a bookmark comes back to it.
const query = new URLSearchParams(location.search);
const id = query.get("chat") ?? crypto.randomUUID();
window.history.replaceState(null, "", `?chat=${encodeURIComponent(id)}`);

const response = await fetch(`${api}/${encodeURIComponent(id)}/messages`, { headers });
if (!response.ok) throw new Error(await response.text());
createRoot(document.getElementById("root")).render(<Chat id={id} history={await response.json()} />);
