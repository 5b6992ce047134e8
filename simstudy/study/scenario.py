"""The scenario that a config names, with the parameters that it takes."""

from simstudy.contract import InputError
from simstudy.study.config import Config
from simstudy.study.functions import as_function
from simstudy.study.model import Step
from simstudy.study.signature import REQUIRED, Signature
from simstudy.study.targets import Importer


class Scenario:
    """The scenario and its ``prepare`` function, which share the cell's parameters."""

    def __init__(self, config: Config, importer: Importer) -> None:
        if config.scenario is None:
            raise InputError("The study has no scenario.")
        self.function, self.values = importer.split(config.scenario, "scenario")
        self.prepare = None
        self.own = as_function(self.function).signature("The scenario", ("prepared",))
        self.preparing = Signature({}, {}, (), open_ended=False)
        if config.prepare is not None:
            self.prepare, values = importer.split(config.prepare, "prepare")
            self.values = {**values, **self.values}
            self.preparing = as_function(self.prepare).signature("prepare", ())
        if (self.prepare is None) == bool(self.own.supplied):
            raise InputError("prepare and a scenario parameter named 'prepared' go together.")
        self.signature = Signature(
            self._shared_defaults(),
            {**self.preparing.annotations, **self.own.annotations},
            self.own.supplied,
            self.own.open_ended or self.preparing.open_ended,
        )
        self.defaults = {name: value for name, value in self.signature.defaults.items() if value is not REQUIRED}

    def _shared_defaults(self) -> dict[str, object]:
        defaults = dict(self.own.defaults)
        for name, default in self.preparing.defaults.items():
            if defaults.get(name, REQUIRED) is REQUIRED:
                defaults[name] = default
        return defaults

    def check(self, name: str, value: object) -> object:
        return self.signature.check(name, value, "scenario.")

    def steps(self, names: list[str]) -> tuple[Step, Step | None]:
        scenario = Step(self.function, tuple(filter(self.own.takes, names)), self.prepare is not None)
        return scenario, self.prepare and Step(self.prepare, tuple(filter(self.preparing.takes, names)))
