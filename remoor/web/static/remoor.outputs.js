// A turn's outputs, without those that a later attempt at a durable turn has withdrawn.

import { error } from "./remoor.errors.js";

/**
 * Yields the outputs among a turn's `events`. `ahead.ranges` are the withdrawn outputs that the
 * supervisor has told of ahead of the log, so that they can be skipped.
 */
export async function* standingOutputs(events, ahead, onWithdraw) {
  const yielded = new Map(); // The place of each output that was yielded, by its seq.
  const withdrawn = new Set();
  let count = 0;

  async function withdraw(ranges) {
    const positions = [];
    for (const [first, last] of ranges) {
      if (withdrawn.has(first)) continue;
      for (let seq = first; seq <= last; seq++) {
        withdrawn.add(seq);
        if (yielded.has(seq)) positions.push(yielded.get(seq));
      }
    }
    if (!positions.length) return;
    if (onWithdraw) return onWithdraw(positions);
    const what = `the turn was started again, and withdrew ${positions.length} of its outputs`;
    throw error("withdrawn", `${what}; read it again, or pass onWithdraw`);
  }

  for await (const { seq, kind, data } of events) {
    if (ahead.ranges.length) await withdraw(ahead.ranges.splice(0));
    if (kind === "turn_resumed") await withdraw(data.withdrawn);
    else if (kind === "gap") throw error("gap", `some outputs are missing: ${data.reason}`);
    else if (kind === "output" && !withdrawn.has(seq)) {
      yielded.set(seq, count++);
      yield data;
    }
  }
}
