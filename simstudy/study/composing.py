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

from simstudy.study.yaml_text import read_yaml

_SCHEME = "simstudy"


def compose(own: DictConfig, folders: list[Path]) -> DictConfig:
    """Merge a study with the files that its ``defaults`` name.

    Parameters
    ----------
    own
        The study file's own content.
    folders
        Where to look for config groups, in order.

    Returns
    -------
    DictConfig
        The whole config. Hydra's errors are left to the caller.
    """
    SourcesRegistry.instance().register(_GroupFolder)
    # Through the store, since Hydra itself opens only files that end in .yaml.
    ConfigStore.instance().store("simstudy_study", own, package="_global_")
    # Percent-encoded, so that no character of a folder's name means anything to Hydra's grammar.
    sources = ",".join(f"'{_SCHEME}://{quote(bytes(folder))}'" for folder in folders)
    # The caller may be a Hydra application, and Hydra has room for one at a time.
    callers, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None
    try:
        with hydra.initialize(config_path=None, job_name="app", version_base="1.3"):
            return hydra.compose("simstudy_study", [f"hydra.searchpath=[{sources}]"])
    finally:
        GlobalHydra.instance().hydra = callers


class _GroupFolder(FileConfigSource):
    def __init__(self, provider: str, path: str) -> None:
        super().__init__(provider, unquote(path, errors="surrogateescape"))

    @staticmethod
    def scheme() -> str:
        return _SCHEME

    def load_config(self, config_path: str) -> ConfigResult:
        file = Path(self.path, self._normalize_file_name(config_path))
        header = self._get_header_dict(file.read_text("utf-8-sig", errors="replace"))
        return ConfigResult(provider=self.provider, path=self.full_path(), config=read_yaml(file), header=header)
