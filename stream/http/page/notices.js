// The sentences that describe a profile and a re-ranked list.

import { formatCount } from "./dom.js";
import { TOP_K } from "./ranking.js";

export function getProfileNotice({ userId, profile, globalProfile }, status) {
  if (userId && !profile) return `There are no events of “${userId}”. The profile appears here with the first one.`;
  if (status.ranking.features === 0) return "DAYPART_FEATURES names no features, so there is no sound to show. The blend still ranks by history.";
  if (Object.keys((profile ?? globalProfile).conditions).length) return "";
  return "No play with features has arrived yet. Load tracks with “daypart catalog load”, then send events.";
}

export function formatSummary({ answer: response, local_time: time, time_zone: zone }) {
  const { items, scorer, arm, surface, dropped } = response;
  const promotedCount = items.slice(0, TOP_K).filter((item) => item.original_rank > TOP_K).length;
  return [
    `${formatCount(items.length, "track")} for ${response.user_id}, at ${time.replace("T", " ")} in ${zone} (${response.context.time_of_day}).`,
    `Ranked by ${scorer}${arm ? `, in the experiment’s arm “${arm}”` : ""}${surface ? `, with the rules of “${surface}”` : ""}.`,
    items.length > TOP_K && `${promotedCount || "None"} rose into the top ${TOP_K}.`,
    dropped.length && `Rules dropped ${formatCount(dropped.length, "track")}.`,
  ].filter(Boolean).join(" ");
}

export function getRankingNotice({ answer: response, tracks }, status) {
  const unknownCount = tracks ? [...response.items, ...response.dropped].filter((item) => !Object.hasOwn(tracks, item.track_id)).length : 0;
  const unknownNotice = unknownCount ? ` The catalogue lacks ${formatCount(unknownCount, "track")} of this list.` : "";
  return (getScorerNotice(response, status) + unknownNotice).trim();
}

function getScorerNotice({ degraded, holdout, scorer, profile, items }, status) {
  const consequence = "so the list is scored in its upstream order.";
  if (degraded) return `${status?.redis_up && status.recovering_shards ? "This profile is being restored from Kafka" : "Redis is down"}, ${consequence}`;
  if (holdout) return `This listener is in the holdout, ${consequence}`;
  if (scorer === "personal" && profile === "global") return "The listener has no play in this condition, so everybody’s centroid is used.";
  if (scorer === "upstream" || !items.length) return "";
  if (profile !== "none") {
    const hasFeatures = items.some((item) => item.explanation.closest_features.length);
    return hasFeatures || !status?.ranking.features ? "" : "The catalogue has features for none of these tracks.";
  }
  return `${scorer === "blend" ? "The listener has no events before this moment" : "There is no centroid for this condition"}, ${consequence}`;
}
