"""The replay report: what would be deployed, its gains, the caveats, the terms and the method."""

from math import isnan

from daypart.batch.evaluation.replay.caveats import describe_unscored, list_caveats
from daypart.batch.evaluation.replay.comparison import ALL, FAMILIAR, NEW, Comparison
from daypart.batch.evaluation.replay.first_stage import GeneratedRequests
from daypart.batch.evaluation.replay.sections import build_sections
from daypart.batch.reporting import Cell, Column, Estimate, Headline, Report, Section
from daypart.ranking.rules.rule_set import RuleSet
from daypart.schemas.epoch import to_datetime
from daypart.schemas.messages import ScorerName

_MUSIC = {"All music": ALL, "Familiar music": FAMILIAR, "New music": NEW}


def build_report(comparison: Comparison, fitted_until: int | None) -> Report:
    """Build the report. `fitted_until` ends the weights' training period, if it was on this log."""
    log, statistics = comparison.log, comparison.statistics
    facts: dict[str, Cell] = {"events": len(log.events), "users": len(statistics.users)}
    facts["tracks"] = statistics.track_count
    if statistics.users:
        facts["from"] = f"{to_datetime(statistics.start_ms):%Y-%m-%d}"
        facts["to"] = f"{to_datetime(statistics.end_ms):%Y-%m-%d}"
    facts["requests"] = len(log.requests)
    if not comparison.splits:
        return Report("Replay", describe_unscored(comparison), facts | {"scored": 0})

    facts |= {"scored": comparison.scored_count, "weights": comparison.weights.version}
    if comparison.baseline:
        facts["baseline_weights"] = comparison.baseline.version
    if log.surface:
        facts["surface"] = log.surface
    if fitted_until is not None:
        facts["in_sample"] = comparison.first_request_ms < fitted_until
    scorer = _choose_scorer(comparison)
    major_caveats, minor_caveats = list_caveats(comparison, scorer, fitted_until)
    sections = [
        Section("Caveats", " ".join(minor_caveats)),
        Section("Terms", _describe_terms(comparison)),
        *build_sections(comparison),
        _build_method_section(comparison),
    ]
    text = " ".join([*_describe_result(comparison, scorer), *major_caveats])
    return Report("Replay", text, facts, _build_headlines(comparison, scorer), sections)


def _choose_scorer(comparison: Comparison) -> ScorerName:
    """Return the scorer that the settings deploy, or `blend` if that one reorders nothing."""
    settings, surface = comparison.log.spec.settings, comparison.log.surface
    scorer = (settings.surfaces[surface].scorer if surface else None) or settings.scorer
    return scorer if scorer != "upstream" and scorer in comparison.estimates[ALL] else "blend"


def _describe_result(comparison: Comparison, scorer: ScorerName) -> list[str]:
    log = comparison.log
    deployment = f"Daypart's {scorer} scorer"
    if len(comparison.surfaces) > 1:
        deployment += ", with the rules of each request's surface"
    else:
        [surface] = comparison.surfaces
        deployment += f" on the surface {surface}" if surface else ""
        if rules := _describe_rules(log.spec.requests.get_rules(surface, scorer)):
            deployment += f" ({rules})"
    gains = {
        music: comparison.estimates[split][scorer]["gain"]
        for music, split in _MUSIC.items()
        if split in comparison.splits
    }
    overall_gain = _format_gain(gains.pop("All music"), "the upstream order")
    sentences = [
        f"What would be deployed: {deployment}. At putting the tracks that listeners went on to "
        f"play near the top, it scores {overall_gain}."
    ]
    if len(gains) > 1:
        sentences += [f"{music}: {_format_gain(gain)}." for music, gain in gains.items()]
    else:
        sentences += [f"All of those tracks were {music.lower()}." for music in gains]
    if comparison.baseline:
        gain = _format_gain(comparison.estimate_weights_gain(ALL), "the baseline weights")
        sentences.append(f"Blend with these weights scores {gain}.")
    return sentences


def _describe_rules(rules: RuleSet) -> str:
    descriptions = {
        "only unheard tracks": rules.only_unheard,
        f"a {rules.cooldown_seconds / 60:g}-minute cooldown": (
            rules.cooldown_seconds and not rules.only_unheard
        ),
        "disliked tracks last": rules.demote_dislikes and not rules.only_unheard,
        "no explicit tracks": rules.exclude_explicit,
        f"an artist gap of {rules.artist_gap}": rules.artist_gap,
        f"at most {rules.repeat_share:.0%} repeats": rules.repeat_share < 1,
    }
    return ", ".join(text for text, is_on in descriptions.items() if is_on)


def _format_gain(gain: Estimate, baseline: str = "") -> str:
    if isnan(gain.value):
        return f"an unknown multiple, since {baseline or 'the upstream order'} scores zero"
    text = f"{gain.value:.2f}× {baseline}".rstrip()
    if isnan(gain.low):
        return f"{text} (too little data for an interval)"
    return f"{text} ({_format_conclusion(gain)}; 95% interval {gain.low:.2f}–{gain.high:.2f})"


def _format_conclusion(gain: Estimate) -> str:
    return "a gain" if gain.low > 1 else "a loss" if gain.high < 1 else "no clear difference"


def _build_headlines(comparison: Comparison, scorer: ScorerName) -> list[Headline]:
    headlines = []
    for music, split in _MUSIC.items():
        if split in comparison.splits:
            row, upstream = (comparison.estimates[split][name] for name in (scorer, "upstream"))
            note = (
                f"{_format_conclusion(row['gain'])}: NDCG@{comparison.k} "
                f"{upstream['ndcg'].value:.4f} upstream, {row['ndcg'].value:.4f} with {scorer}"
            )
            headlines.append(Headline(music, Column("", ".2f", unit="×").text(row["gain"]), note))
    return headlines


def _describe_terms(comparison: Comparison) -> str:
    perfect = comparison.perfect_ndcg_sum / comparison.scored_count
    text = (
        "The upstream order is a list as it reaches Daypart, from the recommender before it. "
        "Blend is Daypart's default scorer: a model that reorders the list by what the listener "
        f"has played, and when. NDCG@{comparison.k} scores a list from 0 to 1 by how near the top "
        f"of its first {comparison.k} tracks it puts those that the listener played next. A "
        f"perfect order of these lists would score {perfect:.4f}. Familiar music is what the "
        "listener had played or skipped before, and new music is the rest. The cooldown ranks a "
        "track last for a time after it was played or skipped."
    )
    if comparison.has_centroids:
        text += (
            " Personal and global favour tracks that sound like the listener's, or everybody's, "
            "average in this context; their opposites do the reverse."
        )
    return text


def _build_method_section(comparison: Comparison) -> Section:
    relevance = comparison.log.relevance
    sentences = [
        f"Relevant to a request are the tracks played for {relevance.play_seconds:g} s or more "
        f"among its listener's next {relevance.next_events} events, up to the first pause of over "
        f"{relevance.pause_minutes:g} minutes. Requests with none are not scored.",
        "Tracks that a surface of unheard tracks drops as heard are not relevant"
        + ("." if relevance.count_recent else ", and nor are repeats within the cooldown."),
        f"Intervals are 95%, from resampling {'weeks' if comparison.by_week else 'users'}.",
    ]
    if isinstance(requests := comparison.log.requests, GeneratedRequests):
        sentences.append(requests.describe_method())
    return Section("Method", " ".join(sentences))
