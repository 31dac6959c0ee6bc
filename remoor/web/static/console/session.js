// One session. The view is tied to the first incarnation that it sees: if the key is later used for
// another session, nothing on the page acts on that one until the user has chosen to open it.

import * as actions from "./actions.js";
import { Composer } from "./composer.js";
import { showDetails } from "./details.js";
import { $, element, mount, onPress, pause, redraw, setState, setText } from "./dom.js";
import { stateOf, titleOf } from "./format.js";
import { History } from "./history.js";
import { inspect } from "./list.js";
import { Poller } from "./poller.js";
import { Questions } from "./questions.js";

const REFRESH_MS = 1000;

export class SessionView {
  #app;
  #nodes;
  #left;
  #poller;
  #composer;
  #questions;
  #history;
  /** The newest description of the incarnation that is shown. */
  #info;

  constructor(app, key) {
    this.key = key;
    this.#app = app;
    this.#start();
  }

  /** The user has asked for the incarnation `id`, so an older one gives way to it. */
  expect(id) {
    if (!this.#info || this.#info.id === id) return;
    this.leave();
    this.#start();
  }

  focus() {
    this.#nodes[this.#nodes.input.checkVisibility() ? "input" : "stream"].focus();
  }

  leave() {
    this.#composer.saveDraft();
    this.#left.abort();
    $("session").replaceChildren();
  }

  #start() {
    const app = this.#app;
    const nodes = (this.#nodes = mount($("session"), "session-template"));
    const { signal } = (this.#left = new AbortController());
    const nameOfTurn = (id) => this.#nameOfTurn(id);
    this.#info = this.#history = null;
    this.#composer = new Composer(app, this.key, nodes, async (action) => {
      await actions.withSession(app, this.#info ?? (await app.client.inspect(this.key)), action);
      this.#history?.follow();
    });
    this.#questions = new Questions(app, nodes.questions, {
      key: this.key,
      answer: ({ id }, value) => actions.withSession(app, this.#info, (it) => it.answer(id, value)),
      afterAnswer: () => nodes.stream.focus(),
    });
    onPress(nodes.cancel, () => actions.cancelTurn(app, this.#info, nodes.cancel.value));
    onPress(nodes["cancel-queued"], () => actions.cancelQueued(app, this.#info, nameOfTurn));
    onPress(nodes.fork, () => actions.forkSession(app, this.#info));
    onPress(nodes.reload, () => actions.reloadAgent(app, this.#info));
    onPress(nodes.close, () => actions.closeSession(app, this.#info, nameOfTurn));
    onPress(nodes["add-schedule"], () => actions.addSchedule(app, this.#info));
    const toggle = nodes["show-details"];
    toggle.onclick = () => (toggle.ariaExpanded = toggle.ariaExpanded !== "true");
    this.#showHeading(this.key, "loading", "");
    this.#poller = new Poller(app, signal, REFRESH_MS, () => this.#refresh(signal));
  }

  async #refresh(signal) {
    const info = await inspect(this.#app.client, this.key);
    if (signal.aborted) return;
    if (!info || (this.#info && info.id !== this.#info.id)) return this.#showEnded(info);
    this.#info = info;
    this.#history ??= new History(this.#app.client, info, this.#nodes, signal, {
      cancel: (turn) => actions.cancelTurn(this.#app, this.#info, turn.id),
      fork: (turn) => actions.forkSession(this.#app, this.#info, turn),
      onEvent: (event) => this.#onEvent(event),
    });
    this.#show(info);
    // The buttons name turns by their numbers, which the history may first have to fetch.
    await this.#history.update(info).finally(() => signal.aborted || this.#showTurnButtons(info));
  }

  #onEvent(event) {
    if (event.kind === "question_settled") this.#questions.settled(event);
    this.#poller.soon();
  }

  #show(info) {
    this.#setEnded(false);
    this.#showHeading(titleOf(info), stateOf(info), info.why);
    this.#questions.show(info.questions);
    showDetails(this.#nodes, info, (each) => actions.removeSchedule(this.#app, info, each));
  }

  #showTurnButtons({ turn, queued }) {
    const { cancel, "cancel-queued": cancelQueued } = this.#nodes;
    if (cancel.value !== (turn ?? "")) pause(cancel);
    Object.assign(cancel, { value: turn ?? "", hidden: !turn });
    if (turn) setText(cancel, `Cancel ${this.#nameOfTurn(turn)}`);
    cancelQueued.hidden = !queued.length;
    setText(cancelQueued, `Cancel ${queued.length} queued`);
    this.#composer.setRunning(turn, turn && this.#nameOfTurn(turn));
  }

  /** `successor` describes the session that has the key now, if any has. */
  #showEnded(successor) {
    const title = this.#info ? titleOf(this.#info) : this.key;
    const what = this.#info ? "This session has ended." : "No session has this key.";
    this.#setEnded(true);
    this.#showHeading(title, this.#info ? "closed" : "missing", "");
    this.#questions.show([]);
    redraw(this.#nodes.ended, successor?.id ?? null, () => {
      const open = () => (this.expect(successor.id), this.focus());
      const create = () => actions.createSession(this.#app, this.key);
      return [
        element("span", what, successor && " A new session has its key now."),
        successor
          ? onPress(element("button", "Open the new session"), open)
          : onPress(element("button.writes", "Create a session with this key"), create),
      ];
    });
  }

  #setEnded(hasEnded) {
    const { actions, composer, ended, view } = this.#nodes;
    view.classList.toggle("ended", hasEnded);
    actions.disabled = composer.hidden = hasEnded;
    ended.hidden = !hasEnded;
  }

  #showHeading(title, state, why) {
    document.title = `${title} · remoor`;
    setText(this.#nodes.title, title);
    setState(this.#nodes.state, state);
    setText(this.#nodes.why, why);
  }

  #nameOfTurn(id) {
    const number = this.#history.find(id)?.info.number;
    if (number) return `turn ${number}`;
    return id === this.#info.turn ? "the running turn" : `the turn “${id}”`;
  }
}
