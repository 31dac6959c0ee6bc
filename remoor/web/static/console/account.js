// Signing in and out. The tabs of a browser share one cookie, so they tell each other of changes.

import { RemoorError } from "../remoor.js";
import { UNREACHABLE } from "./format.js";

const TIMEOUT_MS = 10_000;
const RETRY_MS = 2000;
/**
 * Only the server can clear its cookie, and it may be down. Until it has, this cookie of the page's
 * own says that its user has signed out, also to a tab that is opened later.
 */
const SIGNED_OUT = `remoor-signed-out-${location.port}=1`;

const otherTabs = new BroadcastChannel(`remoor ${location.pathname}`);

const isSigningOut = () => document.cookie.split("; ").includes(SIGNED_OUT);
const endSigningOut = () => (document.cookie = `${SIGNED_OUT}; max-age=0; samesite=strict`);

export const isSameGrant = (one, other) => JSON.stringify(one) === JSON.stringify(other);

/** `listener` gets the grant with which another tab has signed in, or null if it has signed out. */
export function onOtherTabChange(listener) {
  otherTabs.onmessage = ({ data }) => listener(data);
}

/** Resolves to the grant of `token` or, without one, of the browser's cookies. */
export async function fetchGrant(token) {
  if (!token && isSigningOut()) throw new RemoorError("unauthorized", "you have signed out");
  return login("GET", token);
}

/** An app with its own authentication sets no cookie. The token then lasts as long as the page. */
export async function signIn(token) {
  const grant = await fetchGrant(token);
  await login("POST", token).catch((error) => {
    if (error.code !== "too_large") throw error;
    return login("DELETE"); // The token does not fit in a cookie, and an older one must not stay.
  });
  endSigningOut();
  otherTabs.postMessage(grant);
  return grant;
}

export function signOut() {
  document.cookie = `${SIGNED_OUT}; samesite=strict`;
  otherTabs.postMessage(null);
  return finishSigningOut();
}

/** Resolves when no sign-out is left unfinished. */
export async function finishSigningOut() {
  while (isSigningOut()) {
    await login("DELETE").then(endSigningOut, () => new Promise((go) => setTimeout(go, RETRY_MS)));
  }
}

async function login(method, token) {
  if (/\p{Cc}/u.test(token ?? "")) throw new RemoorError("unauthorized", "that is not a token");
  const headers = token ? { authorization: `Bearer ${asHeader(token)}` } : {};
  let response, body;
  try {
    response = await fetch("v1/login", {
      method,
      headers,
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    body = response.status === 204 ? null : await response.json();
  } catch {
    throw new RemoorError("unavailable", UNREACHABLE); // A proxy's error page is not JSON.
  }
  if (!response.ok) throw new RemoorError(body.code ?? "unavailable", body.message ?? UNREACHABLE);
  return body;
}

/** A header's value is bytes, each given as one character. */
const asHeader = (text) => String.fromCharCode(...new TextEncoder().encode(text));
