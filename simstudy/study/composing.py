"""A study's ``defaults``, composed by Hydra from files that are read as the study itself is."""

from pathlib import Path
from urllib.parse import quote, unquote

import hydra
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig

from simstudy.study.packs import find_file
from simstudy.study.yaml_text import read_yaml

_SCHEME = "simstudy"


def compose(own: DictConfig, home: Path) -> DictConfig:
    """Merge a study with the files that its ``defaults`` name.

    Parameters
    ----------
    own
        The study file's own content.
    home
        The folder of the study's own config groups, which come before the packs'.

    Returns
    -------
    DictConfig
        The whole config. Hydra's errors are left to the caller.
    """
    SourcesRegistry.instance().register(_Groups)
    # Through the store, since Hydra itself opens only files that end in .yaml.
    ConfigStore.instance().store("simstudy_study", own, package="_global_")
    # Percent-encoded, so that no character of a folder's name means anything to Hydra's grammar.
    source = f"'{_SCHEME}://{quote(bytes(home))}'"
    # The caller may be a Hydra application, and Hydra has room for one at a time.
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().hydra = None
    try:
        with hydra.initialize(config_path=None, job_name="app", version_base="1.3"):
            return hydra.compose("simstudy_study", [f"hydra.searchpath=[{source}]"])
    finally:
        GlobalHydra.instance().hydra = callers


class _Groups(FileConfigSource):
    """The config groups in one folder, and after them those of the packs."""

    def __init__(self, provider: str, path: str) -> None:
        super().__init__(provider, unquote(path, errors="surrogateescape"))

    @staticmethod
    def scheme() -> str:
        return _SCHEME

    def is_config(self, config_path: str) -> bool:
        return self._find(config_path) is not None

    def _find(self, config_path: str) -> Path | None:
        return find_file(self._normalize_file_name(config_path), Path(self.path))

    def load_config(self, config_path: str) -> ConfigResult:
        file = self._find(config_path)
        assert file is not None  # Hydra asks is_config first.
        header = self._get_header_dict(file.read_text("utf-8-sig", errors="replace"))
        return ConfigResult(provider=self.provider, path=self.full_path(), config=read_yaml(file), header=header)
