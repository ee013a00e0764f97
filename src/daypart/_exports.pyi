# The names of daypart.api, for type checkers and for lazy_loader. This stub is outside api/
# because lazy_loader accepts only imports from below the stub's own package.
from .api.experiments import report_experiment as report_experiment
from .api.fitting import fit as fit
from .api.live import read_profile as read_profile
from .api.live import read_profiles as read_profiles
from .api.model import Model as Model
from .api.model import train as train
from .api.reranker import Reranker as Reranker
from .api.retraining import retrain as retrain
from .batch.evaluation.offline.analyze import analyze as analyze
from .batch.evaluation.offline.evaluate import evaluate as evaluate
from .batch.evaluation.replay import FirstStage as FirstStage
from .batch.evaluation.replay import Relevance as Relevance
from .batch.evaluation.replay.run import replay as replay
from .batch.files import ReadOptions as ReadOptions
from .batch.reporting import Report as Report
from .batch.synthetic import Synthetic as Synthetic
from .batch.training import save_weights as save_weights
from .schemas.errors import DaypartError as DaypartError
from .schemas.settings import RankingSettings as RankingSettings
from .schemas.settings import Settings as Settings
