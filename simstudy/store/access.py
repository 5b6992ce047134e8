"""Who may write to a results folder, and when."""

import contextlib
from collections.abc import Iterator

from simstudy.contract import InputError
from simstudy.store.folder import Folder
from simstudy.store.journal import Journal
from simstudy.store.manifest import Manifest

WHOLE_RUN = "fits"  # the name of a writer that is not a shard


@contextlib.contextmanager
def exclusive_journal(folder: Folder) -> Iterator[Journal]:
    """The folder's journal, with the fits of finished shards, while no run can start."""
    with folder.guard():
        if folder.live_writers():
            raise InputError(f"A run is still writing to {folder.shown}.")
        with contextlib.closing(Journal(folder.journal_path())) as journal:
            folder.absorb_shards(journal)
            yield journal


def refuse_if_busy(folder: Folder, writer: str, manifest: Manifest) -> None:
    """Only different shards of one design may share a folder."""
    live = folder.live_writers()
    if not live:
        return
    running = folder.read_manifest()
    if WHOLE_RUN in (writer, *live) or writer in live or running.shards != manifest.shards:
        raise InputError(f"Another run is writing to {folder.shown}. Wait for it, or choose another output.")
    if differences := running.design.differences(manifest.design):
        raise InputError(f"The shards running in {folder.shown} differ from this one in: {', '.join(differences)}.")


def refuse_only_copy(folder: Folder, journal: Journal) -> None:
    """Finished tables whose journal has been deleted must not be replaced."""
    if folder.estimates.exists() and not journal.recipes():
        raise InputError(f"{folder.shown} holds the only copy of other results. Choose another output.")
