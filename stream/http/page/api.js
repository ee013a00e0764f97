// The HTTP client and polling. URLs are relative, so the page also works under a proxy's path.

export const TOKEN_KEY = "daypart-token"; // in sessionStorage
const TIMEOUT_MS = 15_000;

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status; // 0 if there was no response
  }
}

/** GET `path`, or POST the JSON text `body` to it. Throws `ApiError`. */
export async function fetchJson(path, { body, timeoutMs = TIMEOUT_MS } = {}) {
  const options = { headers: {}, cache: "no-store", signal: AbortSignal.timeout(timeoutMs) };
  const token = sessionStorage.getItem(TOKEN_KEY);
  // A header holds bytes, and the worker compares the token's UTF-8.
  if (token) options.headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`;
  if (body) {
    options.headers["Content-Type"] = "application/json";
    Object.assign(options, { method: "POST", body });
  }
  let response, payload;
  try {
    response = await fetch(`v1/${path}`, options);
    payload = await response.json();
  } catch {
    throw new ApiError("the worker does not respond", response?.status ?? 0);
  }
  if (!response.ok) throw new ApiError(payload.error, response.status);
  return payload;
}

/** Wrap `operation` so that its runs never overlap. Calls during a run coalesce into one more run. */
export function coalesceCalls(operation) {
  let isRunning = false;
  let isPending = false;
  return async () => {
    isPending = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isPending) {
        isPending = false;
        await operation();
      }
    } finally {
      isRunning = false;
    }
  };
}

/** Run `operation` every second while the tab is visible, backing off to `maxDelayMs` if it is slow. */
export async function pollWhileVisible(operation, { maxDelayMs }) {
  const startTime = performance.now();
  try {
    if (!document.hidden) await operation();
  } finally {
    const delayMs = Math.min(Math.max(1_000, 5 * (performance.now() - startTime)), maxDelayMs);
    setTimeout(pollWhileVisible, delayMs, operation, { maxDelayMs });
  }
}
