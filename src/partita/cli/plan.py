"""What a run of ``fit`` was asked to do, kept beside its model so that ``--resume`` knows."""

import json
import secrets
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from partita.data.atomic import replacing

_FREE_TO_CHANGE = {"n_jobs"}


@dataclass
class Plan:
    """``saved`` says that training is over and the model is in its file."""

    params: dict[str, Any]
    reader: dict[str, Any]
    valid: str | None
    checkpoint: str | None
    saved: bool = False

    @staticmethod
    def path_for(model: Path) -> Path:
        return Path(f"{model}.resume")

    @classmethod
    def recalled(cls, model: Path) -> Self | None:
        path = cls.path_for(model)
        try:
            return cls(**json.loads(path.read_text("utf-8")))
        except FileNotFoundError:
            return None
        except (TypeError, ValueError) as error:
            raise ValueError(f"{path} is damaged. Start again, with --force.") from error

    def remember(self, model: Path) -> None:
        """The seed is fixed here, so that a restart is the same run."""
        self.params.setdefault("random_state", secrets.randbits(31))
        with replacing(self.path_for(model)) as temporary:
            temporary.write_text(json.dumps(asdict(self)), "utf-8")

    @property
    def options(self) -> dict[str, Any]:
        files = {"valid": self.valid, "checkpoint": self.checkpoint}
        return self.params | self.reader | {name: path for name, path in files.items() if path}

    def accept(self, asked: "Plan") -> None:
        """Take what may change between attempts, and refuse any other change."""
        for name, value in asked.options.items():
            if name in _FREE_TO_CHANGE:
                self.params[name] = value
            elif value != (before := self.options.get(name, "auto")):
                was = f"was {before}" if name in self.options else "was not given"
                raise ValueError(
                    f"--{name.replace('_', '-')} {was} in the run to resume. Leave it out, or "
                    "start again with --force and without --resume."
                )

    def drop_checkpoint(self) -> None:
        if self.checkpoint:
            Path(self.checkpoint).unlink(missing_ok=True)
