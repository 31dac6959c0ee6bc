// The console's entry point. It shows the sign-in form or the app, whichever is true at the moment.
//
//   account, address, app, keys   signing in, the address bar, the frame of the page, the keyboard
//   list, inbox, pager            the pages of sessions and of open questions
//   session, details, composer    one session: its heading, its facts, and the box to write in
//   actions, dialog, questions    whatever changes a session
//   history, page, turn, output   a session's turns, from the window on them down to each output
//   dom, format, parts, poller    helpers

import { connect } from "../remoor.js";
import * as account from "./account.js";
import { forgetAddress } from "./address.js";
import { App } from "./app.js";
import { $, mount, toast } from "./dom.js";
import { explain } from "./format.js";

let app = null;
/** Rises whenever the page changes hands, so that a sign-in that was overtaken is dropped. */
let generation = 0;

async function enter(token) {
  const mine = ++generation;
  const grant = await (token ? account.signIn(token) : account.fetchGrant());
  let entered = null;
  const onStatus = (status, error) => entered && entered === app && follow(token, status, error);
  const client = await connect(undefined, { token, onStatus });
  if (mine !== generation) return client.close();
  app?.end();
  app = entered = new App(client, grant, signOut);
}

/** Enters with the browser's cookies. If they are refused, asks for a token, and says `why`. */
async function resume(why = "") {
  leave();
  const mine = generation + 1;
  try {
    await enter();
  } catch (error) {
    if (mine === generation) askForToken(error.code === "unauthorized" ? why : explain(error));
  }
}

function leave() {
  generation++;
  app?.end();
  app = null;
  $("toast").hidden = true;
}

function askForToken(message) {
  const nodes = mount($("root"), "sign-in-template");
  const button = nodes["sign-in"].querySelector("button");
  nodes["sign-in-error"].textContent = message;
  nodes.token.focus();
  nodes["sign-in"].onsubmit = async (event) => {
    event.preventDefault();
    button.disabled = true;
    nodes["sign-in-error"].textContent = "";
    try {
      await enter(nodes.token.value.trim());
    } catch (error) {
      const refused = error.code === "unauthorized";
      nodes["sign-in-error"].textContent = refused ? "That token was refused." : explain(error);
      button.disabled = false;
      nodes.token.select();
    }
  };
}

async function signOut() {
  leave();
  forgetAddress();
  askForToken("");
  const mine = generation;
  await account.signOut();
  const stillAdmitted = await account.fetchGrant().catch(() => null);
  if (!stillAdmitted || mine !== generation) return;
  await resume();
  toast("The app around this console has signed you in, so sign out there.");
}

/** A new connection is authenticated afresh, and the cookie or the grant may have changed. */
async function follow(token, status, error) {
  const shown = app;
  shown.showStatus(status);
  if (status === "closed") return resume(error?.code === "unauthorized" ? SIGNED_OUT : "");
  if (status !== "connected") return;
  const isSameTenant = shown.client.tenant === shown.grant.tenant;
  const grant = isSameTenant && (await account.fetchGrant(token).catch(() => shown.grant));
  if (shown === app && !account.isSameGrant(grant, shown.grant)) switchAccount();
}

const SIGNED_OUT = "Your token is no longer accepted. Sign in again.";

async function switchAccount() {
  const wasSignedIn = app !== null;
  if (wasSignedIn) forgetAddress(); // The same key may name another session for the new grant.
  await resume("Another tab has signed in with a different token.");
  if (app && wasSignedIn) toast(`The sign-in has changed. This tab now shows ${app.grant.tenant}.`);
}

account.onOtherTabChange((grant) => {
  if (grant && !account.isSameGrant(grant, app?.grant)) switchAccount();
  if (grant || !app) return;
  leave();
  forgetAddress();
  askForToken("You have signed out in another tab.");
});
account.finishSigningOut();
resume();
