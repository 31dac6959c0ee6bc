// The selected session. The console reads it as a viewer and writes as a caller, so it never
// keeps a session alive.

import { RemoorError } from "./remoor.js";
import { $, asText, count, duration, element, setCountdown, setState, setText } from "./show.js";
import { choicesOf, questionText, stateOf, titleOf, toast } from "./show.js";
import { Transcript } from "./transcript.js";

const HISTORY_EVENTS = 20_000;
/** What was typed and not sent, by key. */
const drafts = new Map();

export class SessionView {
  #client;
  #onChange;
  #info = null;
  #left = new AbortController();
  #transcript = new Transcript();
  #questions = new Map();
  #facts = new Map();
  #reading = null;

  /** `onChange` is called when the session's info is known to be out of date. */
  constructor(client, key, onChange) {
    this.key = key;
    this.#client = client;
    this.#onChange = onChange;
    $("questions").replaceChildren();
    $("facts").replaceChildren();
    $("input").value = drafts.get(key) ?? "";
    drafts.delete(key);
    $("cancel").onclick = () => this.#act((session) => session.cancel());
    $("reload").onclick = () => this.#act((session) => session.reload());
    $("close").onclick = () => this.#close();
    $("composer").onsubmit = (event) => (event.preventDefault(), this.#send());
    this.#heading(key, "loading", "");
  }

  leave() {
    if ($("input").value) drafts.set(this.key, $("input").value);
    this.#left.abort();
  }

  show(info) {
    this.#info = info;
    $("actions").disabled = !info;
    this.#showQuestions(info?.questions ?? []);
    if (!info) {
      this.#heading(this.key, "closed", "No session has this key now. A message starts a new one.");
      this.#showFacts({ Key: this.key });
      return;
    }
    this.#heading(titleOf(info), stateOf(info), info.why);
    $("cancel").disabled = !info.turn && !info.queued.length;
    this.#showFacts(factsOf(info));
    this.tick();
    this.#transcript.follow();
    if (this.#reading?.id !== info.id) this.#read(info).catch(toast);
  }

  tick() {
    const due = this.#facts.get("Next deadline");
    if (due && this.#info) setCountdown(due, this.#info);
  }

  #heading(title, state, why) {
    document.title = `${title} · remoor`;
    setText($("title"), title);
    setState($("state"), state);
    setText($("why"), why);
  }

  /** Follows one incarnation, until the view is left or the key means another. */
  async #read({ id, cursor }) {
    if (this.#reading) this.#transcript.notice("A new session has this key");
    this.#reading?.stop.abort();
    const { stop } = (this.#reading = { id, stop: new AbortController() });
    const signal = AbortSignal.any([stop.signal, this.#left.signal]);
    const head = Number(cursor.split(".")[1]);
    const skipped = Math.max(0, head - HISTORY_EVENTS);
    let session;
    try {
      session = await this.#client.open(this.key, { role: "viewer" });
      if (signal.aborted || session.id !== id) return;
      if (skipped) this.#transcript.notice(`${count(skipped, "earlier event")} not shown`);
      const after = skipped ? `${id}.${skipped}` : "start";
      for await (const event of session.events({ after, signal })) {
        if (session.id !== id) return;
        this.#transcript.add(event, event.seq > head);
        if (event.kind !== "output" && event.seq > head) this.#onChange();
      }
    } catch (error) {
      if (signal.aborted || error.code === "not_found") return;
      if (!error.retryable) throw error;
      if (!session) this.#reading = null;
    } finally {
      session?.detach().catch(() => {});
    }
  }

  /** Acts on the incarnation that is shown, never on a namesake. Says whether it worked. */
  async #act(action, create = false) {
    const shown = this.#info?.id;
    let session;
    try {
      session = await this.#client.open(this.key, { role: "caller", create });
      if (shown && session.id !== shown) throw new RemoorError("not_found", "This session ended.");
      await action(session);
      return true;
    } catch (error) {
      toast(error);
      return false;
    } finally {
      session?.detach().catch(() => {});
      this.#onChange();
    }
  }

  async #send() {
    const text = $("input").value;
    const options = { ifBusy: $("if-busy").value };
    const submit = (session) =>
      session.submit($("format").value === "json" ? JSON.parse(text) : text, options);
    $("input").value = "";
    const sent = await this.#act(submit, !this.#info);
    if (!sent && !this.#left.signal.aborted) $("input").value = text + $("input").value;
  }

  #close() {
    const dialog = $("confirm");
    dialog.returnValue = "";
    dialog.onclose = () => {
      if (!dialog.returnValue) return;
      $("list").focus();
      this.#act((session) => session.close());
    };
    dialog.showModal();
  }

  #showFacts(facts) {
    const names = Object.keys(facts).filter((name) => facts[name] !== null);
    if (names.join() !== [...this.#facts.keys()].join()) {
      this.#facts = new Map(names.map((name) => [name, element("dd")]));
      const pairs = [...this.#facts].flatMap(([name, dd]) => [element("dt", "", name), dd]);
      $("facts").replaceChildren(...pairs);
    }
    for (const [name, dd] of this.#facts) setText(dd, asText(facts[name], 500));
  }

  #showQuestions(questions) {
    const open = new Set(questions.map(({ id }) => id));
    for (const [id, form] of this.#questions) {
      if (open.has(id)) continue;
      if (form.contains(document.activeElement)) $("input").focus();
      form.remove();
      this.#questions.delete(id);
    }
    for (const question of questions) {
      if (this.#questions.has(question.id)) continue;
      this.#questions.set(question.id, $("questions").appendChild(this.#ask(question)));
    }
  }

  #ask({ id, value, session: asker }) {
    const answer = (given) => this.#act((session) => session.answer(id, given));
    const choices = choicesOf(value).map(([label, given], place) => {
      const button = element("button", place ? "" : "primary", label);
      return Object.assign(button, { type: "button", onclick: () => answer(given) });
    });
    const other = Object.assign(element("input"), { required: true, ariaLabel: "Answer" });
    other.placeholder = "Or answer with text or JSON";
    const label = element("span", "state clip", asker === this.key ? "Question" : `From ${asker}`);
    label.dataset.tone = "asking";
    const controls = element("div", "writes", ...choices, other);
    const form = element("form", "question", label, element("p", "", questionText(value)));
    form.append(controls);
    form.onsubmit = (event) => (event.preventDefault(), answer(jsonOrText(other.value)));
    return form;
  }
}

function factsOf(info) {
  const listed = (items) => items.join(", ") || null;
  const { title, ...report } = info.report;
  return {
    Key: info.key,
    Owners: info.owners,
    Viewers: info.viewers,
    Queued: info.queued.length || null,
    "Next deadline": info.due_in === null ? null : "",
    "Last active": `${duration(Date.now() / 1000 - info.last_active)} ago`,
    Process: info.pid,
    Names: listed(info.names),
    Holds: listed(info.holds),
    Parent: info.parent,
    Children: listed(info.children),
    Config: asText(info.config) === "{}" ? null : info.config,
    Report: Object.keys(report).length ? report : null,
  };
}

function jsonOrText(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
