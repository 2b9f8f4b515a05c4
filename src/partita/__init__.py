"""Energy models that train fast, tune themselves and report a checked log-likelihood."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from partita.encoding.unseen import UnseenValuesWarning as UnseenValuesWarning
    from partita.estimators.boltzmann import BoltzmannMachine as BoltzmannMachine
    from partita.estimators.classifier import RBMClassifier as RBMClassifier
    from partita.estimators.comparison import compare as compare
    from partita.estimators.deep_belief import DeepBeliefNetwork as DeepBeliefNetwork
    from partita.estimators.deep_boltzmann import DeepBoltzmannMachine as DeepBoltzmannMachine
    from partita.estimators.energy_model import EnergyModel as EnergyModel
    from partita.estimators.exchange import export as export
    from partita.estimators.exchange import to_sklearn as to_sklearn
    from partita.estimators.loading import load as load
    from partita.estimators.rbm import RBM as RBM
    from partita.partition.estimate import Estimate as Estimate
    from partita.partition.estimate import UnreliableEstimateError as UnreliableEstimateError
    from partita.sampling.diagnostics import Diagnostics as Diagnostics
    from partita.sampling.diagnostics import MixingWarning as MixingWarning

__version__ = "0.4.0"

# Imported on first use, so that `partita --help` does not wait for Numba and scikit-learn.
_HOMES = {
    "RBM": "estimators.rbm",
    "BoltzmannMachine": "estimators.boltzmann",
    "DeepBeliefNetwork": "estimators.deep_belief",
    "DeepBoltzmannMachine": "estimators.deep_boltzmann",
    "EnergyModel": "estimators.energy_model",
    "RBMClassifier": "estimators.classifier",
    "Diagnostics": "sampling.diagnostics",
    "MixingWarning": "sampling.diagnostics",
    "Estimate": "partition.estimate",
    "UnreliableEstimateError": "partition.estimate",
    "UnseenValuesWarning": "encoding.unseen",
    "compare": "estimators.comparison",
    "export": "estimators.exchange",
    "to_sklearn": "estimators.exchange",
    "load": "estimators.loading",
}
_MODULES = ("plot", "report", "theory")
__all__ = [name for name in _HOMES if name != "EnergyModel"]  # That one needs PyTorch.


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"partita.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'partita' has no attribute {name!r}")
    return getattr(import_module(f"partita.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOMES, *_MODULES]
