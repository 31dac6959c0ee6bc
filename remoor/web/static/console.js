// The console: signing in, keeping the list fresh, the address bar and the keyboard.

import { SessionList } from "./list.js";
import { connect } from "./remoor.js";
import { SessionView } from "./session.js";
import { $, setState, stamped, toast } from "./show.js";

const REFRESH_MS = 1000;
const LONGEST_REST_MS = 30_000;
const TICK_MS = 250;
/** A refresh is followed by a rest this many times as long, so a long list cannot hog anyone. */
const REST_FACTOR = 10;
const LIST_MOVES = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: 1e9, Home: -1e9 };

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const list = new SessionList(choose);
let client;
let view = null;
let looking = false;

async function signIn(token) {
  const headers = token ? { authorization: `Bearer ${utf8(token)}` } : {};
  const response = await fetch("v1/login", { headers });
  const body = await response.json();
  if (!response.ok) throw Object.assign(new Error(body.message), body);
  // An app with its own authentication sets no cookie. The token then lasts as long as the page.
  if (token) await fetch("v1/login", { method: "POST", headers });
  client = await connect(undefined, { token, onStatus });
  document.body.classList.toggle("readonly", body.readonly);
  $("tenant").textContent = body.readonly ? `${body.tenant} · read-only` : body.tenant;
  $("sign-in").hidden = true;
  $("token").value = "";
  $("app").hidden = false;
  $("list").focus();
  followAddress();
  addEventListener("hashchange", followAddress);
  addEventListener("keydown", onKey);
  setInterval(() => (list.draw(), view?.tick()), TICK_MS);
  repeat(listAll);
  repeat(() => look([...list.keysInView, ...(view ? [view.key] : [])]));
}

const utf8 = (text) => String.fromCharCode(...new TextEncoder().encode(text));

function askForToken(message) {
  $("sign-in").hidden = false;
  $("sign-in-error").textContent = message;
  $("token").focus();
}

function onStatus(status, error) {
  $("link").className = "state";
  setState($("link"), status);
  if (error?.code === "unauthorized" && client) location.reload();
  else if (status === "closed" && error) toast(error);
}

async function repeat(refresh) {
  while (client.status !== "closed") {
    const began = performance.now();
    if (!document.hidden && client.status === "connected") await refresh().catch(unlessPassing);
    const rest = Math.min((performance.now() - began) * REST_FACTOR, LONGEST_REST_MS);
    const rested = performance.now() + rest;
    // A lost connection cuts the rest short: much may have changed.
    do await sleep(REFRESH_MS);
    while (performance.now() < rested && client.status === "connected");
  }
}

function unlessPassing(error) {
  if (!error.retryable) toast(error);
}

async function listAll() {
  const onPage = (infos) => list.update(infos.map((info) => [info.key, stamped(info)]));
  list.keep((await client.sessions({ onPage })).map((info) => info.key));
}

/** Refreshes a few sessions. The requests travel as one frame. */
async function look(keys) {
  const gone = (error) => (error.code === "not_found" ? null : Promise.reject(error));
  const inspect = async (key) => [key, await client.inspect(key).then(stamped, gone)];
  const infos = new Map(await Promise.all([...new Set(keys)].map(inspect)));
  list.update(infos);
  if (infos.has(view?.key)) view.show(infos.get(view.key));
}

async function lookSoon() {
  if (looking) return;
  looking = true;
  await sleep(30);
  looking = false;
  if (view) await look([view.key]).catch(unlessPassing);
}

function choose(key) {
  location.replace(`#${encodeURIComponent(key)}`);
  followAddress();
}

function followAddress() {
  let key = location.hash.slice(1);
  try {
    key = decodeURIComponent(key);
  } catch {
    // Typed by hand, with a bare percent sign.
  }
  if (key === view?.key) return;
  view?.leave();
  view = key ? new SessionView(client, key, lookSoon) : null;
  if (!view) document.title = "remoor";
  $("session").hidden = !view;
  $("nothing").hidden = Boolean(view);
  list.select(key);
  lookSoon();
}

function create() {
  $("create").returnValue = $("new-key").value = "";
  $("create").showModal();
}

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (target.closest("dialog")) return;
  const typing = target.matches("input, textarea, select");
  if (key === "Escape") $("list").focus();
  else if (target === $("input") && key === "Enter" && !event.shiftKey) target.form.requestSubmit();
  else if (target === $("filter") && ["Enter", "ArrowDown"].includes(key)) {
    $("list").focus();
    list.move(LIST_MOVES.Home);
  } else if (typing) return;
  else if (target === $("list") && key in LIST_MOVES) list.move(LIST_MOVES[key]);
  else if (key === "j" || key === "k") list.move(key === "j" ? 1 : -1);
  else if (key === "i" || (target === $("list") && key === "Enter")) $("input").focus();
  else if (key === "/") $("filter").select();
  else if (key === "n") $("new").checkVisibility() && create();
  else return;
  event.preventDefault();
}

$("new").onclick = create;
$("create").onclose = async () => {
  if (!$("create").returnValue) return;
  try {
    const session = await client.open($("new-key").value, { role: "caller" });
    await session.detach();
    choose(session.key);
    $("input").focus();
  } catch (error) {
    toast(error);
  }
};
$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  const form = event.target;
  form.inert = true;
  signIn($("token").value.trim()).catch((error) => {
    form.inert = false;
    askForToken(error.code === "unauthorized" ? "That token was refused." : error.message);
  });
};
$("sign-out").onclick = async () => {
  await fetch("v1/login", { method: "DELETE" }).then(() => location.reload(), toast);
};

signIn().catch((error) => askForToken(error.code === "unauthorized" ? "" : error.message));
