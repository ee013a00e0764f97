"""The body of `GET /v1/status`."""

import time

from prometheus_client import Counter

from daypart.schemas.dashboard import ExperimentStatus, Status
from daypart.schemas.experiments import Experiment
from daypart.stream.worker import Worker


def build_status(worker: Worker) -> Status:
    """Collect the counters and the state of `worker`."""
    metrics, experiment = worker.metrics, worker.settings.experiment
    return {
        "started_ms": worker.started_ms,
        "uptime_seconds": time.monotonic() - worker.started_monotonic,
        "ready": worker.is_ready,
        "redis_up": worker.reranker.is_redis_up,
        "shards": len(worker.generation.store.shards),
        "recovering_shards": len(worker.generation.monitor.recovering),
        "lost_offsets": worker.generation.monitor.lost_offsets,
        "events": _get_count(metrics.events),
        "events_ignored": _get_count(metrics.ignored),
        "unknown_tracks": _get_count(metrics.unknown_tracks),
        "requests": _get_count(metrics.requests),
        "degraded": _get_count(metrics.degraded),
        "agents": {
            agent: {
                "lag": sum(progress.lag for progress in peers),
                "dead_letters": _get_count(metrics.dead_letters.labels(agent)),
                "waiting": next((str(p.last_error) for p in peers if p.last_error), None),
                "stalled": any(progress.is_stalled for progress in peers),
            }
            for agent, peers in metrics.progress_by_agent.items()
        },
        "ranking": {
            "features": worker.generation.spec.features.width,
            "dimensions": worker.generation.spec.contexts.dimensions,
            "scorer": worker.settings.scorer,
            "similarity_weight": worker.settings.similarity_weight,
            "weights_version": worker.weights.current.version,
            "surfaces": sorted(worker.settings.surfaces),
            "holdout": worker.settings.holdout,
            "experiment": _describe_experiment(experiment) if experiment else None,
        },
    }


def _describe_experiment(experiment: Experiment) -> ExperimentStatus:
    return {
        "name": experiment.name,
        "arms": {
            name: {"share": arm.share, "scorer": arm.scorer, "weights": arm.weights}
            for name, arm in experiment.arms.items()
        },
    }


def _get_count(counter: Counter) -> int:
    return int(next(iter(counter.collect())).samples[0].value)
