"""Feature maps. `a + b` puts two side by side, and `a >> b` feeds one to the other."""

from marlpe.wrappers.features.base import FeatureMap, Flattened, Function, Table
from marlpe.wrappers.features.clock import Clock, TimeToGo
from marlpe.wrappers.features.discrete import OneHot
from marlpe.wrappers.features.distances import NavigationDistances, navigation
from marlpe.wrappers.features.expansions import (
    Absolute,
    Bias,
    PairLengths,
    Polynomial,
    RandomFourier,
    Tiles,
)
from marlpe.wrappers.features.scaling import Pooled, Scaled, Standardised, UnitNorm

__all__ = [
    "Absolute",
    "Bias",
    "Clock",
    "FeatureMap",
    "Flattened",
    "Function",
    "NavigationDistances",
    "OneHot",
    "PairLengths",
    "Polynomial",
    "Pooled",
    "RandomFourier",
    "Scaled",
    "Standardised",
    "Table",
    "Tiles",
    "TimeToGo",
    "UnitNorm",
    "navigation",
]
