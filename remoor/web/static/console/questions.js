// Open questions as cards, in a session or in the inbox. One press answers one question.

import { addressOf } from "./address.js";
import { element, longText, onPress, pause, setText } from "./dom.js";
import { asJson, asReadableJson, asText, explain, parseJson, shorten } from "./format.js";
import { acpOptions, readPart } from "./parts.js";

/** If a question has more choices, the rest can be typed. */
const MAX_BUTTONS = 50;
/** A session shows this many of its questions at a time, the oldest first. */
const MAX_CARDS = 20;
const NO_LONGER_OPEN = "This question is no longer open: it was answered, withdrawn or timed out.";
const BARE_NO = "The agent might take this text for a yes. Press Deny, or put it in double quotes.";

export class Questions {
  #app;
  #node;
  #options;
  #cards = new Map();

  /**
   * `options.answer(question, value)` sends an answer, and `options.afterAnswer()` places the focus.
   * A question that is not from the session `options.key` gets a link to its own.
   */
  constructor(app, node, options) {
    [this.#app, this.#node, this.#options] = [app, node, options];
  }

  show(questions) {
    const open = new Map(questions.slice(0, MAX_CARDS).map((question) => [question.id, question]));
    this.#rearrange(() => {
      for (const [id, card] of this.#cards) {
        if (open.has(id)) continue;
        // If the card vanished under a user who is typing, the next Enter would go elsewhere.
        if (card.isBeingAnswered) card.close(NO_LONGER_OPEN);
        else this.#remove(card, id);
      }
      for (const [id, question] of open) {
        if (this.#cards.has(id)) continue;
        const card = new Card(this.#app.grant, question, this.#options, () => this.#hide(card));
        this.#cards.set(id, card);
        this.#node.append(card.node);
      }
    });
  }

  /** Takes a `question_settled` event, which can tell a user who is typing what has happened. */
  settled(event) {
    const card = this.#cards.get(event.data.id);
    if (card?.isBeingAnswered)
      this.#rearrange(() => card.close(`${settlement(event, 200)}.`, true));
  }

  clear() {
    this.#cards.clear();
    this.#node.replaceChildren();
  }

  /** The card is remembered, so that a listing from before the answer does not bring it back. */
  #hide(card) {
    this.#rearrange(() => this.#remove(card));
  }

  #remove(card, id) {
    if (card.node.contains(document.activeElement)) this.#options.afterAnswer();
    card.node.remove();
    this.#cards.delete(id);
  }

  /** A click that was meant for one card must not land on another that has just taken its place. */
  #rearrange(change) {
    const places = new Map([...this.#cards.values()].map((card) => [card, card.place]));
    change();
    for (const card of this.#cards.values()) if (card.place !== places.get(card)) card.pause();
  }
}

class Card {
  #send;
  #dismiss;
  #buttons;
  #input = null;
  #controls = element("fieldset");
  #message = element("p.message", { role: "status" });
  #isSending = false;
  #isClosed = false;

  constructor(grant, question, { key, answer }, dismiss) {
    this.#send = (value) => answer(question, value);
    this.#dismiss = dismiss;
    const choices = choicesOf(question);
    this.#buttons = choices
      .slice(0, MAX_BUTTONS)
      .map(([label, value]) =>
        onPress(element(value === true ? "button.primary" : "button", label), () =>
          this.#answer(value),
        ),
      );
    const body = questionBody(question.value);
    this.node = element(
      "form.question",
      heading(question, key),
      body,
      this.#controls,
      this.#message,
    );
    const refusal = whyNotFor(grant, question);
    if (refusal) this.#message.textContent = refusal;
    else this.#controls.append(...this.#buttons);
    if (!refusal && (!question.choices || choices.length > MAX_BUTTONS)) this.#addInput(question);
  }

  get isBeingAnswered() {
    if (!this.#input || this.#isSending || !this.node.isConnected) return false;
    return this.#isClosed || this.#input.value !== "" || this.#input === document.activeElement;
  }

  get place() {
    return Math.round(this.#controls.getBoundingClientRect().top);
  }

  pause() {
    this.#buttons.forEach(pause);
  }

  /** Says why no answer can be sent any more. `isExact` replaces an earlier, vaguer reason. */
  close(why, isExact = false) {
    if (this.#isClosed && !isExact) return;
    this.#message.textContent = `${why} What you typed was not sent.`;
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.node.classList.add("closed");
    for (const button of this.#controls.querySelectorAll("button")) button.remove();
    this.#controls.append(onPress(element("button", "Dismiss"), this.#dismiss));
  }

  #addInput({ value, choices }) {
    const placeholder = "Or answer with text or JSON";
    const input = element("input", { required: true, ariaLabel: "Answer", placeholder });
    this.#input = input;
    this.#controls.append(input, element("button", "Send answer"));
    // An agent that only tests the truth of its answer would take the text "no" for a yes.
    const isRefused = () => !choices && !acpOptions(value) && isBareNo(input.value);
    input.oninput = () =>
      this.#isClosed || setText(this.#message, isRefused() ? BARE_NO : preview(input.value));
    this.node.onsubmit = (event) => {
      event.preventDefault();
      if (!isRefused()) this.#answer(jsonOrText(input.value));
    };
  }

  async #answer(value) {
    if (this.#isSending || this.#isClosed) return;
    this.#isSending = true;
    this.node.ariaBusy = "true";
    try {
      await this.#send(value);
      this.#dismiss();
    } catch (error) {
      this.#message.textContent = `Your answer was not taken. ${explain(error)}`;
    } finally {
      this.#isSending = false;
      this.node.ariaBusy = null;
    }
  }
}

function heading({ session, users }, key) {
  return element(
    "header",
    element("b", "Question"),
    session !== key && element("a.clip", { href: addressOf(session) }, session),
    users && element("span.clip", `for ${users.join(", ")}`),
  );
}

function questionBody(value) {
  const isCall = readPart(value).kind === "tool_call";
  const title = isCall ? `Run the tool ${value.name}?` : acpOptions(value) && value.toolCall.title;
  const shown = isCall ? value.input : acpOptions(value) ? value.toolCall : value;
  const isPlain = typeof shown === "string" && !isCall;
  const text = isPlain ? longText("p", shown) : longText("pre", asReadableJson(shown));
  return element("div.body", { tabIndex: 0 }, title && longText("p", asText(title)), text);
}

/** Pairs of a label and an answer. A question that names no choices is most often an approval. */
function choicesOf({ value, choices }) {
  const options = acpOptions(value) ?? [];
  const values = choices ?? (options.length ? options.map((it) => it.optionId) : [true, false]);
  const hasOthers = values.some((choice) => typeof choice !== "string");
  return values.map((choice) => {
    if (typeof choice === "boolean") return [choice ? "Approve" : "Deny", choice];
    const name = options.find((option) => option.optionId === choice)?.name;
    // Among other values a text is quoted, or "1" and 1 would look the same.
    return [name ? asText(name) : hasOthers || !choice ? asJson(choice) : choice, choice];
  });
}

function whyNotFor(grant, { users }) {
  if (grant.readonly) return "Your token is read-only, so you cannot answer.";
  if (!grant.answer) return "Your token may not answer questions.";
  if (users && !users.includes(grant.user)) return "This question is for someone else.";
}

function jsonOrText(text) {
  try {
    return parseJson(text);
  } catch {
    return text;
  }
}

const isBareNo = (text) => /^(n|no|false)$/i.test(text.trim()) && jsonOrText(text) !== false;

function preview(text) {
  const value = jsonOrText(text);
  if (typeof value !== "string") return `This sends the JSON value ${shorten(asJson(value), 80)}.`;
  return text && "This is sent as text. To refuse an approval, press Deny.";
}

/** How a question was settled, from its `question_settled` event. */
export function settlement({ data: { how, answer }, user }, limit = Infinity) {
  if (how !== "answered")
    return `The question ${how === "timed_out" ? "timed out" : "was withdrawn"}`;
  return `${user ? `${user} answered` : "Answered"} ${shorten(asJson(answer), limit)}`;
}
