// Hosts pages for pages.py. Each line of input is a call, and each line of output its result.
import { AsyncLocalStorage } from "node:async_hooks";
import { createInterface } from "node:readline";

const kinds = {
  "ai-sdk-6": async (...args) => (await import("./ai-sdk.js")).open(await import("ai6"), ...args),
  "ai-sdk-7": async (...args) => (await import("./ai-sdk.js")).open(await import("ai7"), ...args),
  "ag-ui": async (...args) => (await import("./ag-ui.js")).open(...args),
  copilotkit: async (...args) => (await import("./copilotkit.js")).open(...args),
};
const pages = new Map();

// The clients warn of events and fields that they drop, and the tests look at that.
// A warning belongs to the page whose call led to it, even if another page is open by then.
const caller = new AsyncLocalStorage();
let warnings = [];
console.warn = (...words) => warnings.push({ page: caller.getStore(), text: words.join(" ") });
console.log = console.error = () => {};
process.on("unhandledRejection", (error) => console.warn(`unhandled: ${error}`));

async function handle({ page: number, method, args }) {
  if (method === "open") {
    const [kind, options] = args;
    return void pages.set(number, { client: await kinds[kind](options), actions: 0, thrown: null });
  }
  const page = pages.get(number);
  if (method === "screen") {
    const screen = await page.client.screen();
    return { ...screen, busy: screen.busy || page.actions > 0, error: screen.error ?? page.thrown };
  }
  if (method === "close") {
    pages.delete(number);
    await page.client.close();
    const isOurs = ({ page = number }) => page === number;
    const ours = warnings.filter(isOurs).map(({ text }) => text);
    warnings = warnings.filter((warning) => !isOurs(warning));
    return ours;
  }
  // An action lasts as long as its response, so it is started and not awaited.
  page.actions++;
  page.thrown = null;
  page.client[method](...args)
    .catch((error) => (page.thrown = String(error)))
    .finally(() => setTimeout(() => page.actions--));
}

for await (const line of createInterface({ input: process.stdin })) {
  const call = JSON.parse(line);
  const reply = await caller.run(call.page, handle, call).then(
    (result) => ({ result }),
    (error) => ({ error: error.stack }),
  );
  process.stdout.write(JSON.stringify(reply) + "\n");
}
process.exit();
