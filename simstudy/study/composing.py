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
from omegaconf.errors import OmegaConfBaseException

from simstudy.contract import InputError, nearest
from simstudy.study.packs import find_file, offered_names
from simstudy.study.yaml_text import first_line, read_yaml

_SCHEME = "simstudy"


def compose(own: DictConfig, path: Path, home: Path) -> DictConfig:
    """Merge a study with the files that its ``defaults`` name.

    Parameters
    ----------
    own, path
        The study file's own content, and the file.
    home
        The folder of the study's own config groups, which come before the packs'.

    Returns
    -------
    DictConfig
        The whole config.
    """
    SourcesRegistry.instance().register(_Groups)
    # Percent-encoded, so that no character of a folder's name means anything to Hydra's grammar.
    source = f"'{_SCHEME}://{quote(bytes(home))}'"
    # The caller may be a Hydra application, and Hydra has room for one at a time.
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().hydra = None
    try:
        # Through the store, since Hydra itself opens only files that end in .yaml.
        ConfigStore.instance().store("simstudy_study", own, package="_global_")
        with hydra.initialize(config_path=None, job_name="app", version_base="1.3"):
            return hydra.compose("simstudy_study", [f"hydra.searchpath=[{source}]"])
    except hydra.errors.MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        hint = nearest(name, offered_names(group))
        raise InputError(f"{path.name}: defaults names '{name}', which is not in {group}. {hint}") from None
    except (hydra.errors.HydraException, OmegaConfBaseException, ValueError) as error:
        raise InputError(f"{path.name}: {first_line(error)}") from None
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
