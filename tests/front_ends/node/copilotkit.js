// A page with CopilotKit's core, which is what its React components wrap.
import { Thread } from "./thread.js";

globalThis.window ??= {}; // Without one, the core takes itself for server-side rendering.
const { CopilotKitCore } = await import("@copilotkit/core");

class Page extends Thread {
  async start(options) {
    const { url, token, chat, agent: id } = (this.options = options);
    const core = (this.core = new CopilotKitCore({
      runtimeUrl: `${url}/v1/copilotkit`,
      runtimeTransport: options.transport ?? "auto",
      headers: { authorization: `Bearer ${token}` },
    }));
    await new Promise((resolve, reject) =>
      core.subscribe({
        onRuntimeConnectionStatusChanged: ({ status }) => status === "connected" && resolve(),
        onError: ({ error }) => {
          if (core === this.core) this.error = error.message;
          reject(error);
        },
      }),
    );
    const agent = core.getAgent(id ?? "default");
    agent.threadId = chat;
    this.use(agent, (run) => core.runAgent({ agent, ...run }));
    return this;
  }

  async reload() {
    await this.close();
    this.data = [];
    await this.start(this.options);
    await this.core.connectAgent({ agent: this.agent });
  }

  async stop() {
    this.core.stopAgent({ agent: this.agent });
  }

  /** Drop the connection, as closing the tab would. The stop button does more. */
  async close() {
    this.core = null;
    await this.agent.detachActiveRun();
    this.agent.abortController.abort();
  }
}

export const open = (options) => new Page().start(options);
