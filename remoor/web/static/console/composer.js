// The box in which a message is written.

import { newId } from "../remoor.connection.js";
import { setText } from "./dom.js";
import { explain, parseJson } from "./format.js";

const MAX_DRAFTS = 100;
const VERBS = { steer: "Steer", interrupt: "Interrupt" };

export class Composer {
  #drafts;
  #key;
  #nodes;
  #act;
  #running = { id: null, name: null };
  /** A submit that failed may yet have arrived, so the same text is sent again with the same id. */
  #unconfirmed = null;

  /** `act(action)` runs `action` on the session that is shown. */
  constructor(app, key, nodes, act) {
    [this.#drafts, this.#key, this.#nodes, this.#act] = [app.drafts, key, nodes, act];
    nodes.input.value = app.drafts.get(key) ?? "";
    nodes["if-busy"].onchange = () => this.#label();
    nodes.composer.onsubmit = (event) => (event.preventDefault(), this.#send());
    nodes.input.onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      nodes.composer.requestSubmit();
    };
  }

  /** Steer and Interrupt were chosen for one turn, so they do not carry over to the next. */
  setRunning(id, name) {
    if (id !== this.#running.id) this.#nodes["if-busy"].value = "queue";
    this.#running = { id, name };
    this.#nodes["if-busy"].hidden = !id;
    this.#label();
  }

  saveDraft() {
    this.#drafts.delete(this.#key);
    if (this.#nodes.input.value) this.#drafts.set(this.#key, this.#nodes.input.value);
    if (this.#drafts.size > MAX_DRAFTS) this.#drafts.delete(this.#drafts.keys().next().value);
  }

  #label() {
    const { send, "if-busy": ifBusy } = this.#nodes;
    setText(
      send,
      ifBusy.value === "queue" ? "Send" : `${VERBS[ifBusy.value]} ${this.#running.name}`,
    );
    send.classList.toggle("danger", ifBusy.value === "interrupt");
  }

  async #send() {
    const { input, format, "if-busy": choice, "composer-note": note } = this.#nodes;
    const [text, ifBusy] = [input.value, choice.value];
    const target = ifBusy === "queue" ? {} : this.#running;
    let value = text;
    try {
      if (format.value === "json") value = parseJson(text);
    } catch {
      return setText(note, "That is not JSON. Correct it, or send it as text.");
    }
    const message = `${format.value} ${text}`;
    const id = this.#unconfirmed?.message === message ? this.#unconfirmed.id : newId();
    [input.value, choice.value, this.#unconfirmed] = ["", "queue", null];
    this.#label();
    setText(note, "Sending…");
    try {
      await this.#act((session) => session.submit(value, { id, ifBusy, target: target.id }));
      if (!this.#unconfirmed) setText(note, "");
    } catch (error) {
      this.#unconfirmed = { message, id };
      input.value = [text, input.value].filter(Boolean).join("\n");
      const isTooLate = target.id && error.code === "conflict";
      const why = isTooLate ? `It was for ${target.name}, which has ended.` : explain(error);
      setText(note, `Your message is still here. ${why}`);
      if (!input.isConnected) this.saveDraft();
    }
  }
}
