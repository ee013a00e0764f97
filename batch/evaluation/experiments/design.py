"""Which lists are compared: an experiment's arms, the holdout and the rest, or all as one."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from daypart.batch.evaluation.experiments.log import ExportedLog
from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import RankingSettings


@dataclass(frozen=True)
class Design:
    """`shares` maps each arm, the control first, to its configured share or to NaN."""

    kind: Literal["experiment", "holdout", "none"]
    name: str | None
    shares: dict[str, float]
    start_ms: int = 0  # of the holdout

    def label_lists(self, lists: pd.DataFrame) -> pd.Series[str]:
        """Return the arm of each of `lists`, or "" for one that is outside the comparison."""
        if self.kind == "experiment":
            return lists["served_arm"].where(lists["served_experiment"] == self.name, "")
        if self.kind == "none":
            return pd.Series("all", lists.index, "str")
        arms = pd.Series(np.where(lists["served_holdout"], "holdout", "reranked"), lists.index)
        return arms.where(~lists["served_degraded"] & (lists["timestamp"] >= self.start_ms), "")


def find_design(
    log: ExportedLog, settings: RankingSettings, name: str | None, control: str | None
) -> Design:
    """Choose the experiment `name`, the configured one, a holdout, or the latest in `log`."""
    keys = ["served_experiment", "served_arm", "served_holdout"]
    parts = [f.groupby(keys)["timestamp"].agg(["min", "max"]) for f in log.read_lists()]
    if not parts:
        raise DaypartError(
            "there are no served lists to report on; workers log them as they respond, unless "
            "DAYPART_SERVED_SAMPLE is 0"
        )
    periods = pd.concat(parts).reset_index().sort_values("max")
    logged_names = [name for name in periods["served_experiment"] if name]
    holdout_starts = periods.loc[periods["served_holdout"], "min"]
    configured = settings.experiment
    if name is None and configured:
        name = configured.name
    elif name is None and logged_names and not settings.holdout:
        name = logged_names[-1]

    if name is not None:
        if name not in logged_names:
            names = ", ".join(map(repr, sorted(set(logged_names)))) or "none"
            raise DaypartError(f"no served list is in the experiment {name!r}; the log has {names}")
        arms = configured.arms if configured and configured.name == name else {}
        shares = {arm_name: arm.share for arm_name, arm in arms.items()}
        for arm_name in sorted(periods.loc[periods["served_experiment"] == name, "served_arm"]):
            shares.setdefault(arm_name, np.nan)
        return Design("experiment", name, _put_control_first(shares, control))
    if len(holdout_starts):
        share = settings.holdout or np.nan
        shares = _put_control_first({"holdout": share, "reranked": 1 - share}, control)
        return Design("holdout", None, shares, int(holdout_starts.min()))
    return Design("none", None, _put_control_first({"all": np.nan}, control))


def _put_control_first(shares: dict[str, float], control: str | None) -> dict[str, float]:
    control = control or ("control" if "control" in shares else next(iter(shares)))
    if control not in shares:
        raise DaypartError(f"there is no arm {control!r}; the arms are {', '.join(shares)}")
    return {control: shares[control]} | shares
