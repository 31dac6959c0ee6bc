// The address bar says what is open, so Back, bookmarks and links to a session all work.

/** No session has this address, because the slashes of a key are encoded. */
export const INBOX = "#/inbox";
export const LIST = "#";

export const addressOf = (key) => `#${encodeURIComponent(key)}`;

/** The key of the open session, or "" if none is open. */
export function keyInAddress() {
  if (location.hash === INBOX) return "";
  try {
    return decodeURIComponent(location.hash.slice(1));
  } catch {
    return location.hash.slice(1); // The address was typed by hand, and has a bare percent sign.
  }
}

/** The page follows at once, so that the caller can go on to set the focus. */
export function go(address, { replace = false } = {}) {
  if (address === (location.hash || LIST)) return;
  history[replace ? "replaceState" : "pushState"](null, "", address);
  dispatchEvent(new Event("hashchange"));
}

export function forgetAddress() {
  history.replaceState(null, "", location.pathname + location.search);
}
