// Keeps a part of the page fresh, at a bounded cost to the supervisor.

import { toastError } from "./dom.js";

const SHORTEST_REST_MS = 100;
const LONGEST_REST_MS = 30_000;
/** The rest after a refresh is this many times as long, so a busy supervisor is asked less often. */
const REST_FACTOR = 10;

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export class Poller {
  #wanted = false;
  #wake = () => {};

  /** Calls `refresh` about every `everyMs`, and whenever the app says that something has changed. */
  constructor(app, signal, everyMs, refresh) {
    app.addEventListener("change", () => this.soon(), { signal });
    this.#run(app.client, signal, everyMs, refresh);
  }

  soon() {
    this.#wanted = true;
    this.#wake();
  }

  async #run(client, signal, everyMs, refresh) {
    const report = (error) => error.retryable || signal.aborted || toastError(error);
    while (!signal.aborted) {
      const began = performance.now();
      this.#wanted = false;
      if (!document.hidden && client.status === "connected") await refresh().catch(report);
      const rest = Math.max(everyMs, (performance.now() - began) * REST_FACTOR);
      await sleep(SHORTEST_REST_MS);
      if (this.#wanted) continue;
      const woken = new Promise((resolve) => (this.#wake = resolve));
      await Promise.race([woken, sleep(Math.min(rest, LONGEST_REST_MS))]);
    }
  }
}
