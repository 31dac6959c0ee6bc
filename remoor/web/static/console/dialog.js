// A dialog that does one thing. It stays open while that is under way, and shows why it failed.

import { $, element, toast } from "./dom.js";
import { explain } from "./format.js";

/**
 * `run(values)` gets the fields' values by name. If the user is still waiting when it has worked,
 * `then` gets its result. An error may have a `link`, which is offered beside its message.
 */
export function openDialog({ title, text = [], fields = [], button, danger, run, then }) {
  const message = element("p.error", { role: "alert" });
  const confirm = element(danger ? "button.primary.danger" : "button.primary", button);
  const leave = element("button", { type: "button", autofocus: !fields.length }, "Go back");
  const form = element(
    "form",
    element("h2", { id: "dialog-title" }, title),
    ...text.filter(Boolean).map((each) => element("p", each)),
    ...fields,
    message,
    element("div.choices", leave, confirm),
  );
  const dialog = element("dialog.card", { onclose: () => dialog.remove() }, form);
  dialog.setAttribute("aria-labelledby", "dialog-title");
  leave.onclick = () => dialog.close();
  // The double click that opened the dialog must not also confirm it.
  confirm.onclick = (event) => event.detail < 2;
  message.onclick = (event) => void (event.target.hash && dialog.close());
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    [form.ariaBusy, confirm.textContent, message.textContent] = ["true", "Working…", ""];
    leave.textContent = "Stop waiting";
    try {
      const result = await run(Object.fromEntries(new FormData(form)));
      if (!dialog.open) return;
      dialog.close();
      then?.(result);
    } catch (error) {
      if (!dialog.open) return toast(explain(error));
      message.append(explain(error), " ", error.link ?? "");
      [form.ariaBusy, confirm.textContent, leave.textContent] = [null, button, "Go back"];
    }
  };
  $("app").append(dialog);
  dialog.showModal();
}

export const field = (label, name, properties = {}) =>
  element("label", label, element("input", { name, autocomplete: "off", ...properties }));
