"""Training state as JSON and arrays, and back, with nothing pickled.

A snapshot holds only values. Classes come from the loaded core, and models from templates.
"""

import sys
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from partita.arrays.engine import Engine, Random
from partita.models.model import Model

_CORE = ("arrays", "backends", "models", "partition", "sampling", "training", "units")


def flatten(value: Any, templates: list[Model], arrays: dict[str, np.ndarray]) -> Any:
    """The JSON form of ``value``, whose arrays are added to ``arrays``."""

    def walk(value: Any) -> Any:
        if value is None or isinstance(value, bool | int | float | str | np.generic):
            return value
        if isinstance(value, list):
            return [walk(item) for item in value]
        if isinstance(value, dict):
            return {"dict": [[name, walk(item)] for name, item in value.items()]}
        if isinstance(value, Engine):
            return {"engine": None}
        if isinstance(value, Random):
            return {"random": walk(value.state)}
        if hasattr(value, "with_parameters"):
            shapes = [(each.visible.sites, each.parameters.shape) for each in templates]
            own = shapes.index((value.visible.sites, value.parameters.shape))
            return {"model": [own, walk(value.parameters)]}
        if is_dataclass(value):
            values = {field.name: getattr(value, field.name) for field in fields(value)}
            return {"object": [type(value).__module__, type(value).__name__, walk(values)]}
        if isinstance(value, tuple):
            return {"tuple": walk(list(value))}
        name = f"array{len(arrays)}"
        arrays[name] = templates[0].engine.to_numpy(value)
        return {"host" if isinstance(value, np.ndarray) else "device": name}

    return walk(value)


def unflatten(tree: Any, templates: list[Model], arrays: dict[str, np.ndarray]) -> Any:
    """The inverse of ``flatten``."""
    engine = templates[0].engine

    def walk(tree: Any) -> Any:
        if isinstance(tree, list):
            return [walk(item) for item in tree]
        if not isinstance(tree, dict):
            return tree
        ((tag, content),) = tree.items()
        match tag:
            case "dict":
                return {name: walk(item) for name, item in content}
            case "engine":
                return engine
            case "random":
                random = engine.random(0)
                random.state = walk(content)
                return random
            case "model":
                return templates[content[0]].with_parameters(walk(content[1]))
            case "object":
                return _core_dataclass(*content[:2])(**walk(content[2]))
            case "tuple":
                return tuple(walk(content))
        return arrays[content] if tag == "host" else engine.asarray(arrays[content])

    return walk(tree)


def _core_dataclass(module: str, name: str) -> Any:
    """A file's word imports nothing, and calls nothing but the core's own dataclasses."""
    is_core = module.split(".")[:2] in (["partita", package] for package in _CORE)
    kind = vars(sys.modules[module]).get(name) if is_core and module in sys.modules else None
    if not (isinstance(kind, type) and is_dataclass(kind) and kind.__module__ == module):
        raise ValueError(f"The checkpoint holds a {module}.{name}, which is no part of a run.")
    return kind
