"""A chat with approvals, mounted in a FastAPI app. Reload the page mid-reply, or open two tabs.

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
        approved = await turn.ask(f"Really {turn.input}?")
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


supervisor = remoor.Supervisor(assistant)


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
        response.set_cookie("visitor", secrets.token_urlsafe(), httponly=True)
    return response


PAGE = """<!doctype html>
<title>Chat</title>
<style>
  :root { color-scheme: light dark; font: 16px/1.5 system-ui; max-width: 40em; margin: auto }
</style>
<div id="chat"></div>
<form id="form">
  <input id="message" aria-label="Message" required autofocus>
  <button id="send" disabled>Send</button>
</form>
<script type="module">
  import { connect } from "/agent/remoor.js";

  const session = await (await connect()).open("chat");
  const add = (parent, tag, fields) =>
    parent.appendChild(Object.assign(document.createElement(tag), fields));
  form.onsubmit = (event) => {
    event.preventDefault();
    session.submit(message.value).catch(alert);
    form.reset();
  };
  send.disabled = false;

  let reply;
  for await (const { kind, data } of session.events({ after: "start" })) {
    if (kind === "turn_started") {
      add(chat, "h4", { textContent: data.input });
      reply = add(chat, "p");
    } else if (kind === "output") {
      reply.append(data);
    } else if (kind === "question") {
      const box = add(chat, "fieldset", { id: data.id, textContent: data.value });
      add(box, "button", { textContent: "Yes", onclick: () => session.answer(data.id, true) });
      add(box, "button", { textContent: "No", onclick: () => session.answer(data.id, false) });
    } else if (kind === "question_settled") {
      document.getElementById(data.id).remove();
    }
  }
</script>"""

if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]) if sys.argv[1:] else 8000, timeout_graceful_shutdown=3)
