// The panel beside a session's turns: its facts, its running turn's steps, and its schedules.

import { addressOf } from "./address.js";
import { element, longText, onPress, redraw, setText, time } from "./dom.js";
import { ago, asReadableJson, duration } from "./format.js";

export function showDetails(nodes, info, removeSchedule) {
  const { title, ...report } = info.report;
  const plain = {
    Key: info.key,
    Agent: info.agent,
    Owners: String(info.owners),
    Viewers: String(info.viewers),
    Process: info.pid && String(info.pid),
    Names: info.names.join(", "),
    Holds: info.holds.join(", "),
  };
  const links = { Parent: info.parent ? [info.parent] : [], Children: info.children };
  const values = { Config: asReadableJson(info.config), Report: asReadableJson(report) };
  redraw(nodes.facts, [plain, links], () => [
    ...Object.entries(plain).flatMap(([name, text]) => (text ? fact(name, text) : [])),
    ...Object.entries(links).flatMap(([name, keys]) =>
      keys.length ? fact(name, ...keys.map(link)) : [],
    ),
  ]);
  redraw(nodes.values, values, () =>
    Object.entries(values)
      .filter(([, text]) => text !== "{}" && text !== "null")
      .flatMap(([name, text]) => [element("h3", name), longText("pre", text)]),
  );
  setText(nodes["last-active"], ago(info.last_active));
  setText(nodes.deadline, info.due_in === null ? "none" : `in ${duration(info.due_in)}`);

  nodes["steps-section"].hidden = !info.steps.length;
  redraw(nodes.steps, info.steps, () => info.steps.map((name) => element("li", name)));
  redraw(nodes.schedules, info.schedules, () =>
    info.schedules.map((schedule) => scheduleItem(schedule, () => removeSchedule(schedule))),
  );
}

const fact = (name, ...children) => [element("dt", name), element("dd", ...children)];
const link = (key) => element("a", { href: addressOf(key) }, key);

function scheduleItem({ id, next, user }, remove) {
  const button = element(
    "button.quiet.danger.writes",
    { ariaLabel: `Remove the schedule ${id}` },
    "Remove",
  );
  return element(
    "li",
    element("bdi.clip", { title: id }, id),
    onPress(button, remove),
    element("small", "Next: ", time(next), user && ` · ${user}`),
  );
}
