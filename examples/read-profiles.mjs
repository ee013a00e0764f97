// Print what each user plays at a time of day, and what they like. It needs only Node.js 26.
//
//   node examples/read-profiles.mjs --time-of-day morning ada grace
//
// DAYPART_HTTP and DAYPART_HTTP_TOKEN give the worker's address and token.

import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";

const MAX_USERS = 100; // for each call
const MAX_ATTEMPTS = 5;
const TIMEOUT_MS = 15_000;

/** Yield `[userId, summary]` for each of `userIds`. The summary of an unknown user is null. */
export async function* readProfiles(userIds, { address, token, limit }) {
  for (let start = 0; start < userIds.length; start += MAX_USERS) {
    const batch = userIds.slice(start, start + MAX_USERS);
    const { profiles } = await postJson(`http://${address}/v1/profiles`, { user_ids: batch, limit }, token);
    yield* batch.map((userId, index) => [userId, profiles[index]]);
  }
}

/** POST `body` to `url`, and retry a 503 after the delay in its `Retry-After` header. */
async function postJson(url, body, token) {
  const headers = { "Content-Type": "application/json" };
  // A header holds bytes, and the worker compares the token's UTF-8.
  if (token) headers.Authorization = `Bearer ${Buffer.from(token).toString("latin1")}`;
  for (let attempt = 1; ; attempt++) {
    const response = await fetch(url, { method: "POST", headers, body: JSON.stringify(body), signal: AbortSignal.timeout(TIMEOUT_MS) });
    const payload = await response.json();
    if (response.ok) return payload;
    if (response.status !== 503 || attempt === MAX_ATTEMPTS) throw new Error(`${response.status}: ${payload.error}`);
    await sleep(1000 * Number(response.headers.get("Retry-After")));
  }
}

function formatSummary(summary, timeOfDay) {
  const formatTrack = (track) => track.title ?? track.track_id ?? track.track_key;
  const artists = summary.times_of_day[timeOfDay]?.top_artists ?? [];
  return [
    `  last seen: ${summary.last_seen_ms === null ? "never" : new Date(summary.last_seen_ms).toISOString()}`,
    `  ${timeOfDay} vector: ${JSON.stringify(summary.conditions.time_of_day?.[timeOfDay]?.vector ?? null)}`,
    `  ${timeOfDay} artists: ${artists.map((artist) => artist.artist_name ?? artist.artist_id).join(", ")}`,
    `  recent tracks: ${summary.recent_tracks.map(formatTrack).join(", ")}`,
    `  likes: ${summary.likes.map(formatTrack).join(", ")}`,
  ].join("\n");
}

if (import.meta.main) {
  const options = { "time-of-day": { type: "string", default: "morning" } };
  const { values, positionals } = parseArgs({ options, allowPositionals: true });
  const { DAYPART_HTTP: address = "127.0.0.1:6066", DAYPART_HTTP_TOKEN: token } = process.env;
  for await (const [userId, summary] of readProfiles(positionals, { address, token, limit: 3 })) {
    console.log(summary ? `${userId}\n${formatSummary(summary, values["time-of-day"])}` : `${userId}: unknown`);
  }
}
