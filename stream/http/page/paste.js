// Parsing pasted text. The worker validates it, so that an error is the one that /v1/rerank gives.

// A fragment of a message counts as JSON, so that it is reported and not split into track IDs.
const JSON_PATTERN = /^\s*(?!\{[\w-]+\}(?:[\s,]|$))[{["']|\b(?:candidates|track_id)["']?\s*[:=]/;

/** Parse track IDs or a message. Return `{message, isWholeMessage}`, or `{invalidJson}`. */
export function parseList(text) {
  let parsed;
  try {
    parsed = JSON_PATTERN.test(text) ? JSON.parse(text, preserveIntegerIds) : splitIds(text.trim());
  } catch {
    return { invalidJson: text };
  }
  if (typeof parsed === "string") parsed = [parsed];
  if (!Array.isArray(parsed)) return { message: parsed, isWholeMessage: true };
  const candidates = parsed.map((candidate) => (typeof candidate === "object" ? candidate : { track_id: candidate }));
  return { message: { candidates }, isWholeMessage: false };
}

function splitIds(text) {
  const ids = text.split(text.includes("\n") ? "\n" : /[,\s]/);
  return ids.map((id) => id.trim()).filter(Boolean);
}

/** Keep the digits of an integer ID, which a double could round to another ID. */
function preserveIntegerIds(key, value, { source }) {
  const isId = key.endsWith("_id") || Array.isArray(this);
  return isId && typeof value === "number" && /^-?\d+$/.test(source) ? source : value;
}
