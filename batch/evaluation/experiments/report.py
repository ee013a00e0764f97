"""The experiment report: the verdict, each arm's outcomes, and the differences from the control."""

from math import isnan, nan

from daypart.batch.evaluation.experiments.design import Design
from daypart.batch.evaluation.experiments.outcomes import METRICS, Outcomes
from daypart.batch.evaluation.experiments.statistics import (
    Statistic,
    compute_sample_ratio_p_value,
    estimate_ratio,
    subtract_statistics,
)
from daypart.batch.reporting import (
    BarPlot,
    Cell,
    Column,
    Estimate,
    Headline,
    Report,
    Section,
    Table,
)

MIN_USERS = 30  # in each arm, for a verdict
SAMPLE_RATIO_ERROR_RATE = 0.001

_COUNT_NAMES = (
    "lists",
    "lists_outside_arms",
    "events_joined_by_id",
    "events_joined_by_time",
    "events_not_joined",
    "duplicate_events",
    "users_in_several_arms",
)
_FORMATS = dict.fromkeys(METRICS, ".1%") | {"like_rate": ".2%", "listening_minutes": ".1f"}
_DEFINITIONS = (
    "Play rate: lists that led to a play. Skip rate: skips among plays and skips. Like rate: likes "
    "per list. New-artist rate: plays of an artist that the user had not heard in this log. "
    "Intervals are 95%, by user."
)

type _Statistics = dict[str, dict[str, Statistic]]  # by arm, then by metric


def build_report(design: Design, outcomes: Outcomes, metric: str, ndcg_section: Section) -> Report:
    """Compare each arm of `design` with the first, and decide by `metric`."""
    totals = {arm: outcomes.get_user_totals(arm) for arm in design.shares}
    totals = {arm: users for arm, users in totals.items() if len(users) or design.shares[arm] != 0}
    user_counts = {arm: len(users) for arm, users in totals.items()}
    statistics = {
        arm: {
            n: estimate_ratio(users[m.numerator], users[m.denominator]) for n, m in METRICS.items()
        }
        for arm, users in totals.items()
    }
    control, *treatments = totals
    differences = {
        arm: {n: subtract_statistics(statistics[arm][n], statistics[control][n]) for n in METRICS}
        for arm in treatments
    }
    shares = [design.shares[arm] for arm in totals]
    p_value = compute_sample_ratio_p_value(list(user_counts.values()), shares)
    verdict, text = _find_obstacle(user_counts, p_value, outcomes) or _compare_arms(
        differences, control, metric
    )
    facts: dict[str, Cell] = {
        "experiment": design.name,
        "verdict": verdict,
        "metric": metric,
        "control": control if treatments else None,
        "sample_ratio_p_value": p_value,
        **{name: outcomes.counts[name] for name in _COUNT_NAMES},
    }
    if treatments and isnan(p_value):
        text += " The sample ratio is unchecked, because the settings lack these arms' shares."
    estimates = {
        arm: {name: _clip_interval(name, value.compute_interval()) for name, value in row.items()}
        for arm, row in statistics.items()
    }
    rows: list[dict[str, Cell]] = [
        {"arm": arm, "users": len(users), "lists": int(users["lists"].sum()), **estimates[arm]}
        for arm, users in totals.items()
    ]
    columns = {name: Column(METRICS[name].label, _FORMATS[name]) for name in METRICS}
    plots = [
        BarPlot(column.label, {arm: estimates[arm][name] for arm in totals}, format=column.format)
        for name, column in columns.items()
        if treatments and any(row[name].value > 0 for row in estimates.values())
    ]
    sections = [Section("Arms", _DEFINITIONS, [Table("arms", rows, columns)], plots)]
    if treatments:
        sections.append(_build_difference_section(differences, statistics[control], control))
    headlines = [
        Headline(
            f"{columns[metric].label}, {arm}",
            columns[metric].text(estimates[arm][metric]),
            f"{user_counts[arm]:,} users",
        )
        for arm in totals
    ]
    titles = {
        "experiment": f"Experiment {design.name}",
        "holdout": "Holdout",
        "none": "Served lists",
    }
    return Report(titles[design.kind], text, facts, headlines, [*sections, ndcg_section])


def _clip_interval(metric: str, estimate: Estimate) -> Estimate:
    high = min(estimate.high, 1.0) if _FORMATS[metric] == ".1%" else estimate.high
    return Estimate(estimate.value, max(estimate.low, 0.0), high)


def _find_obstacle(
    user_counts: dict[str, int], p_value: float, outcomes: Outcomes
) -> tuple[str, str] | None:
    """Return a verdict and its explanation if the arms can't be compared, or else None."""
    sizes = ", ".join(f"{arm} has {count:,}" for arm, count in user_counts.items())
    if len(user_counts) < 2:
        return "no_comparison", "There is no second arm, so these figures describe what was served."
    if p_value < SAMPLE_RATIO_ERROR_RATE:
        return "sample_ratio_mismatch", (
            f"No verdict: the numbers of users don't match the configured shares ({sizes}; "
            f"p = {p_value:.1g}). Check that every worker has the same experiment, and that its "
            "shares and weights versions have not changed."
        )
    if min(user_counts.values()) < MIN_USERS:
        return "too_little_data", f"No verdict yet: each arm needs {MIN_USERS} users ({sizes})."
    if not (outcomes.counts["events_joined_by_id"] or outcomes.counts["events_joined_by_time"]):
        return "too_little_data", (
            "No verdict yet: no event joins a served list. Check that events and requests use "
            "the same user, track and request IDs."
        )
    return None


def _compare_arms(differences: _Statistics, control: str, metric: str) -> tuple[str, str]:
    """Return the verdict and its explanation. Several arms share the 5% error rate (Bonferroni)."""
    verdicts, sentences, error_rate = set[str](), [], 0.05 / len(differences)
    for arm, row in differences.items():
        interval = row[metric].compute_interval(error_rate)
        verdicts.add(verdict := _classify_difference(metric, interval))
        relation = {"better": "beats", "worse": "loses to"}.get(
            verdict, "is not clearly different from"
        )
        label, difference = METRICS[metric].label.lower(), _format_difference(metric, interval)
        sentences.append(f"{arm} {relation} {control} on {label}: {difference}.")
        if worse_labels := [
            METRICS[name].label.lower()
            for name in METRICS
            if name != metric
            and _classify_difference(name, row[name].compute_interval(error_rate)) == "worse"
        ]:
            sentences.append(f"It is worse on {' and '.join(worse_labels)}.")
    verdict = next(name for name in ("better", "inconclusive", "worse") if name in verdicts)
    return verdict, " ".join(sentences)


def _format_difference(metric: str, difference: Estimate) -> str:
    is_rate = _FORMATS[metric].endswith("%")
    scaled = Estimate(*(value * (100 if is_rate else 1) for value in difference))
    column = Column("", "+.2f", unit=" percentage points" if is_rate else " minutes")
    if isnan(difference.value):
        return "an arm has no events for it"
    return f"{column.text(scaled)} {column.format_interval(scaled)}".rstrip()


def _classify_difference(metric: str, difference: Estimate) -> str:
    if not (difference.low > 0 or difference.high < 0):
        return "inconclusive"
    return "better" if (difference.value > 0) == METRICS[metric].is_higher_better else "worse"


def _build_difference_section(
    differences: _Statistics, control_statistics: dict[str, Statistic], control: str
) -> Section:
    rows: list[dict[str, Cell]] = []
    for arm, row in differences.items():
        for name, difference in row.items():
            control_value = control_statistics[name].value
            rows.append(
                {
                    "arm": arm,
                    "metric": name,
                    "difference": difference.compute_interval(),
                    "relative": difference.value / control_value if control_value else nan,
                }
            )
    columns = {"difference": Column("Difference", "+.4f"), "relative": Column("Relative", "+.1%")}
    return Section(f"Differences from {control}", tables=[Table("differences", rows, columns)])
