// The page of someone who is signed in: the top bar, the list, and whatever the address opens.

import { createSession } from "./actions.js";
import { INBOX, keyInAddress } from "./address.js";
import { $, mount, setState } from "./dom.js";
import { Inbox } from "./inbox.js";
import { onKey } from "./keys.js";
import { SessionList } from "./list.js";
import { SessionView } from "./session.js";

export class App extends EventTarget {
  /** The `SessionView`, if a session is open. */
  view = null;
  /** What was typed and not sent, by key. */
  drafts = new Map();
  #ended = new AbortController();

  constructor(client, grant, signOut) {
    super();
    const { signal } = this.#ended;
    Object.assign(this, { client, grant, signal });
    mount($("root"), "app-template");
    $("app").classList.toggle("readonly", grant.readonly);
    $("tenant").textContent = [grant.user, grant.tenant].filter(Boolean).join(" · ");
    $("readonly").hidden = !grant.readonly;
    $("sign-out").onclick = signOut;
    $("new").onclick = () => createSession(this);
    this.list = new SessionList(this);
    this.inbox = new Inbox(this);
    addEventListener("hashchange", () => this.#followAddress(), { signal });
    addEventListener("keydown", (event) => onKey(this, event), { signal });
    document.addEventListener("visibilitychange", () => this.refresh(), { signal });
    this.#followAddress();
    this.showStatus(client.status);
  }

  /** Has every part of the page look again now. */
  refresh() {
    this.dispatchEvent(new Event("change"));
  }

  showStatus(status) {
    setState($("link"), status);
    $("offline").hidden = status === "connected";
    this.refresh();
  }

  /** Takes everything off the page, so that none of it is seen under another's name. */
  end() {
    this.view?.leave();
    this.#ended.abort();
    this.client.close();
    $("root").replaceChildren();
    document.title = "remoor";
  }

  #followAddress() {
    const [key, isInbox] = [keyInAddress(), location.hash === INBOX];
    if (key && key === this.view?.key) return;
    const left = this.view?.key;
    this.view?.leave();
    document.title = isInbox ? "Inbox · remoor" : "remoor";
    $("app").dataset.open = key ? "session" : isInbox ? "inbox" : "list";
    $("to-sessions").ariaCurrent = isInbox ? null : "page";
    $("to-inbox").ariaCurrent = isInbox ? "page" : null;
    this.view = key ? new SessionView(this, key) : null;
    this.list.select(key);
    if (isInbox) this.inbox.open();
    // On a narrow screen, whatever had the focus may just have been hidden.
    const focused = document.activeElement;
    if (focused !== document.body && focused.checkVisibility()) return;
    if (key) $("stream").focus();
    else if (isInbox) $("inbox").focus();
    else this.list.focus(left);
  }
}
