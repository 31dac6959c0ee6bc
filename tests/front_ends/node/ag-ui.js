// A page with AG-UI's stock `HttpAgent`.
import { HttpAgent } from "@ag-ui/client";
import { Thread } from "./thread.js";

class Page extends Thread {
  constructor(options) {
    super();
    this.options = options;
    this.#start([]);
  }

  #start(initialMessages) {
    const { url, token, chat: threadId, agent: name } = this.options;
    const agent = new HttpAgent({
      url: `${url}/v1/ag-ui${name ? `?agent=${name}` : ""}`,
      headers: { authorization: `Bearer ${token}` },
      threadId,
      initialMessages,
    });
    this.use(agent, (run) => (this.running = agent.runAgent(run)));
  }

  /** AG-UI has no history, so the page has saved its messages and the id of its last run. */
  async reload() {
    await this.stop();
    this.#start(structuredClone(this.agent.messages));
    if (this.runId) await this.run({ runId: this.runId });
  }

  async stop() {
    this.agent.abortRun();
    await this.running?.catch(() => {});
  }

  close() {
    return this.stop();
  }
}

export const open = (options) => new Page(options);
