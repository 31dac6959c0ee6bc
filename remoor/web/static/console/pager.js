// The Previous and Next buttons of a listing that comes in pages.

import { element, setText } from "./dom.js";

export class Pager {
  /** The `after` of each page up to the present one. */
  #afters = [null];
  #next = null;
  #node;
  #back = element("button", "Previous");
  #forward = element("button", "Next");
  #label = element("span");

  constructor(node, onTurn) {
    const turn = (afters) => {
      [this.#afters, this.#next] = [afters, null];
      onTurn();
    };
    this.#back.onclick = () => this.isFirst || turn(this.#afters.slice(0, -1));
    this.#forward.onclick = () => this.#next === null || turn([...this.#afters, this.#next]);
    this.#node = node;
    node.append(this.#back, this.#label, this.#forward);
  }

  get isFirst() {
    return this.#afters.length === 1;
  }

  restart() {
    [this.#afters, this.#next] = [[null], null];
  }

  /** Resolves to the present page, or to null if the user has left that page in the meantime. */
  async fetch(list) {
    const afters = this.#afters;
    const page = await list(afters.at(-1));
    if (afters !== this.#afters) return null;
    this.#next = page.next;
    this.#node.hidden = this.isFirst && page.next === null;
    // A button that is really disabled would drop the keyboard's focus.
    this.#back.ariaDisabled = this.isFirst;
    this.#forward.ariaDisabled = page.next === null;
    setText(this.#label, `Page ${afters.length.toLocaleString()}`);
    return page;
  }
}
