// What the buttons do. Each acts on the session and the turns that it named when it was pressed.
// The console writes as a caller, which owns nothing, so it keeps no session alive.

import { RemoorError } from "../remoor.js";
import { addressOf, go } from "./address.js";
import { field, openDialog } from "./dialog.js";
import { element, toast, toastError } from "./dom.js";
import { count, dateAndTime, shorten } from "./format.js";

const LISTED_CHARS = 300;

/** Runs `action` on the session `key`. Given an `id`, it never reaches a later one with that key. */
export async function withSession(app, { key, id }, action) {
  const ended = new RemoorError("not_found", "this session has ended, so nothing was done");
  let session;
  try {
    session = await app.client
      .open(key, { role: "caller", create: false })
      .catch((error) => Promise.reject(error.code === "not_found" ? ended : error));
    if (id && session.id !== id) throw ended;
    return await action(session);
  } finally {
    session?.detach();
    app.refresh();
  }
}

export function cancelTurn(app, info, turnId) {
  withSession(app, info, (session) => session.turn(turnId).cancel()).catch(toastError);
}

export function cancelQueued(app, info, nameOfTurn) {
  const turns = count(info.queued.length, "queued turn");
  openDialog({
    title: `Cancel ${turns}?`,
    text: [
      `This cancels ${info.queued.map(nameOfTurn).join(", ")} of “${info.key}”.`,
      "If one of them starts before you confirm, it is still cancelled. No other turn is touched.",
    ],
    button: `Cancel ${turns}`,
    danger: true,
    run: () =>
      withSession(app, info, (session) =>
        // From the back, or each cancel could let the next turn in line start.
        Promise.all(info.queued.toReversed().map((id) => session.turn(id).cancel())),
      ),
  });
}

export function reloadAgent(app, info) {
  openDialog({
    title: `Reload the agent of “${info.key}”?`,
    text: [
      "The agent and its subprocesses stop, and a fresh agent starts. State and history are kept.",
      info.turn && "The running turn is not touched: the reload waits for its end.",
    ],
    button: "Reload agent",
    run: () => withSession(app, info, (session) => session.reload({ ifBusy: "queue" })),
  });
}

export function closeSession(app, info, nameOfTurn) {
  const { key, turn, queued, schedules, children } = info;
  const work = [
    turn && nameOfTurn(turn),
    queued.length && count(queued.length, "queued turn"),
    schedules.length && count(schedules.length, "schedule"),
  ].filter(Boolean);
  openDialog({
    title: `Close and erase “${key}”?`,
    text: [
      "Its history, state and config are erased. This cannot be undone.",
      work.length && `It also cancels ${new Intl.ListFormat("en").format(work)}.`,
      children.length &&
        `Its children are erased too, with theirs: ${shorten(children.join(", "), LISTED_CHARS)}`,
    ],
    button: "Close and erase",
    danger: true,
    run: () => withSession(app, info, (session) => session.close()),
  });
}

export function createSession(app, key = app.grant.prefix) {
  if (app.grant.readonly) return toast("Your token is read-only, so you cannot create a session.");
  const agents = app.client.agents.filter((name) => app.grant.agents?.includes(name) ?? true);
  const options = agents.map((name) => element("option", { value: name }, name));
  const select = element("select", { name: "agent" }, ...options);
  const agentField = element("label", { hidden: app.client.agents.length < 2 }, "Agent", select);
  openDialog({
    title: "New session",
    fields: [keyField(key), agentField],
    button: "Create",
    async run({ key, agent }) {
      const session = await app.client
        .open(key, { role: "caller", agent: agent || null })
        .catch((error) => Promise.reject(error.code === "conflict" ? exists(key) : error));
      session.detach();
      if (!session.created) throw exists(key);
      return session;
    },
    then: (session) => show(app, session),
  });
}

/** Without a `turn`, the fork goes on from the last one that has ended. */
export function forkSession(app, info, turn) {
  const explainRefusal = (key, error) => {
    if (error.code === "gap") return new Error("that turn is too far back; pick a later one");
    return error.code === "conflict" && /exists/.test(error.message) ? exists(key) : error;
  };
  openDialog({
    title: `Fork “${info.key}”`,
    text: [
      `The new session has this one's agent and config, and its history and state as they were after
      ${turn ? `turn ${turn.number}` : "the last turn that ended"}. This session does not change.`,
    ],
    fields: [keyField(`${info.key}-fork`)],
    button: "Fork",
    run: ({ key }) =>
      withSession(app, info, async (session) => {
        const fork = await session
          .fork(key, { at: turn?.id })
          .catch((error) => Promise.reject(explainRefusal(key, error)));
        fork.detach();
        return fork;
      }),
    then: (fork) => show(app, fork),
  });
}

export function addSchedule(app, info) {
  const { timeZone } = Intl.DateTimeFormat().resolvedOptions();
  openDialog({
    title: `Schedule a message to “${info.key}”`,
    text: ["Give a time to send it once, or a cron expression to repeat it."],
    fields: [
      field("Message", "input", { required: true }),
      field("Once, at", "at", { type: "datetime-local" }),
      field(`Or by cron, in ${timeZone}`, "cron", { placeholder: "0 9 * * MON-FRI" }),
      field("Name", "id", { placeholder: "Optional" }),
    ],
    button: "Schedule",
    async run({ input, at, cron, id }) {
      if (!at === !cron) throw new Error("give either a time or a cron expression");
      if (info.schedules.some((each) => each.id === id))
        throw new Error("a schedule has that name");
      const timing = at ? { at: new Date(at) } : { cron, tz: timeZone };
      await withSession(app, info, (session) =>
        session.schedule(input, { id: id || null, ...timing }),
      );
    },
  });
}

export function removeSchedule(app, info, { id, next }) {
  openDialog({
    title: `Remove the schedule “${id}”?`,
    text: [`It will send nothing more to “${info.key}”. It was next due at ${dateAndTime(next)}.`],
    button: "Remove schedule",
    danger: true,
    run: () => withSession(app, info, (session) => session.unschedule(id)),
  });
}

const keyField = (value) => field("Key", "key", { value, required: true, maxLength: 256 });

function exists(key) {
  const link = element("a", { href: addressOf(key) }, "Open it");
  return Object.assign(new Error("a session with this key exists already"), { link });
}

function show(app, { key, id }) {
  go(addressOf(key));
  app.view.expect(id);
  app.view.focus();
  app.refresh();
}
