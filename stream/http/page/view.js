// What the user has chosen, kept in the URL's fragment so that a reload or a link restores it.
// A browser sends no fragment, so IDs stay out of proxies' logs.

const MAX_FRAGMENT_LENGTH = 1_000_000; // Firefox's limit on a URL is 1 MiB

export const view = new URLSearchParams(location.hash.slice(1));

// Only an edit of the address fires this, since `replaceState` does not.
addEventListener("hashchange", () => location.reload());

/** Set each parameter of `changes` in `view`. A null value deletes it. */
export function updateView(changes) {
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) view.delete(name);
    else view.set(name, value);
  }
}

export const fitsInUrl = () => String(view).length <= MAX_FRAGMENT_LENGTH;

/** Apply `changes`, and write `view` to the URL, without a list that is too long for one. */
export function saveView(changes = {}) {
  updateView(changes);
  const saved = new URLSearchParams(view);
  if (!fitsInUrl()) saved.delete("list");
  history.replaceState(null, "", `#${saved}`);
}
