// The open questions of all sessions that this user may answer, and their number in the top bar.

import { withSession } from "./actions.js";
import { $, setText } from "./dom.js";
import { Pager } from "./pager.js";
import { Poller } from "./poller.js";
import { Questions } from "./questions.js";

const PAGE = 20;
const REFRESH_MS = 2000;

export class Inbox {
  #app;
  #poller;
  #questions;
  #pager = new Pager($("inbox-pager"), () => (this.#questions.clear(), this.#poller.soon()));

  constructor(app) {
    this.#app = app;
    this.#questions = new Questions(app, $("inbox-questions"), {
      answer: ({ id, session: key }, value) =>
        withSession(app, { key }, (session) => session.answer(id, value)),
      afterAnswer: () => $("inbox").focus({ preventScroll: true }),
    });
    this.#poller = new Poller(app, app.signal, REFRESH_MS, () => this.#refresh());
  }

  open() {
    this.#questions.clear();
    this.#pager.restart();
    this.#poller.soon();
  }

  async #refresh() {
    const { client, grant, signal } = this.#app;
    if (!$("inbox").checkVisibility() && !this.#pager.isFirst) this.#pager.restart();
    const page = await this.#pager.fetch((after) => client.questions({ limit: PAGE, after }));
    if (!page || signal.aborted) return;
    if (this.#pager.isFirst)
      setText($("inbox-count"), `${page.length || ""}${page.next ? "+" : ""}`);
    else if (!page.length) return this.open();
    if (!$("inbox").checkVisibility()) return this.#questions.clear();
    this.#questions.show(page);
    const mayAnswer = grant.answer && !grant.readonly;
    const none = mayAnswer
      ? "Nothing waits for your answer."
      : "Your token may not answer questions.";
    setText($("inbox-note"), page.length ? "" : none);
  }
}
