"""A chat with approvals, mounted in a FastAPI app. Reload the page mid-reply, or open two tabs.

The chats are kept in fastapi_chat.db, so they also outlast a restart.

pip install '.[web]' fastapi
python examples/fastapi_chat.py [PORT]
"""

import asyncio
import secrets
import sys
from contextlib import asynccontextmanager

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import HTMLResponse

import remoor
import remoor.web


async def assistant(turn):
    """Stands for your model and its tools."""
    if turn.input.startswith("delete"):
        approved = await turn.ask(f"Really {turn.input}?", choices=[True, False])
        reply = "Done, it is gone." if approved else "Very well, I left it alone."
    else:
        reply = f"You said: {turn.input}. Ask me to delete something, and I will check first."
    for word in reply.split():
        yield word + " "
        await asyncio.sleep(0.05)


def visitor(request):
    """Stands for your sign-in. Each visitor is a tenant, and so sees only their own sessions."""
    name = request.cookies.get("visitor")
    return remoor.Grant(name, configure=False) if name else None


supervisor = remoor.Supervisor(assistant, store="fastapi_chat.db")


@asynccontextmanager
async def lifespan(_app):
    async with supervisor:
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/agent", remoor.web.app(supervisor, auth=visitor))


@app.get("/")
def page(request: Request):
    response = HTMLResponse(PAGE)
    if not visitor(request):
        response.set_cookie("visitor", secrets.token_urlsafe(), max_age=365 * 86400, httponly=True)
    return response


PAGE = """<!doctype html>
<title>Chat</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
  :root { color-scheme: light dark; font: 16px/1.5 system-ui; max-width: 40em; margin: auto }
  #chat { overflow-wrap: anywhere }
</style>
<a id="earlier" hidden>Show earlier messages</a>
<div id="chat"></div>
<form id="form">
  <input id="message" aria-label="Message" required autofocus>
  <button id="send" disabled>Send</button>
</form>
<p id="notice" role="alert"></p>
<script type="module">
  import { connect } from "/agent/remoor.js";

  const tell = (text) => (notice.textContent = text);
  const onStatus = (status) => tell(status === "connected" ? "" : "The connection is lost.");
  const session = await (await connect(undefined, { onStatus })).open("chat");
  const add = (parent, tag, fields) =>
    parent.appendChild(Object.assign(document.createElement(tag), fields));
  form.onsubmit = (event) => {
    event.preventDefault();
    const text = message.value;
    form.reset();
    session.submit(text).catch((error) => (tell(error.message), (message.value ||= text)));
  };
  send.disabled = false;

  // Replay only the last turns, however long the chat is, and then follow it live.
  const last = Number(new URLSearchParams(location.search).get("last")) || 20;
  const [oldest] = await session.turns({ last });
  Object.assign(earlier, { href: `?last=${last * 2}`, hidden: !(oldest?.number > 1) });
  let reply;
  for await (const { kind, data } of session.events({ after: oldest?.cursor ?? "start" })) {
    if (kind === "turn_started") {
      add(chat, "h4", { textContent: data.input });
      reply = add(chat, "p");
    } else if (kind === "output") {
      reply?.append(data);
    } else if (kind === "turn_ended" && data.error) {
      add(chat, "em", { textContent: `No reply: ${data.error}` });
    } else if (kind === "question") {
      const box = add(chat, "fieldset", { id: data.id, textContent: data.value });
      for (const choice of [true, false]) {
        // The second click of a double click could land on the next question, so ignore it.
        const onclick = ({ detail }) =>
          detail < 2 && session.answer(data.id, choice).catch((error) => tell(error.message));
        add(box, "button", { textContent: choice ? "Yes" : "No", onclick });
      }
    } else if (kind === "question_settled") {
      document.getElementById(data.id)?.remove();
    }
  }
</script>"""

if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]) if sys.argv[1:] else 8000, timeout_graceful_shutdown=3)
