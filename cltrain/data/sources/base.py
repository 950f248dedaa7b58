"""The base of all sources."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from cltrain.data.description import DataDescription, Task
from cltrain.data.images.loading import image_chunks, labelled_folder
from cltrain.data.inputs import Chunk, npy_chunks
from cltrain.data.labelled import labelled_arrays
from cltrain.data.splits import Split
from cltrain.spec.component import Component


class Source(Component, kind="source"):
    """Where samples come from."""

    @abstractmethod
    def load(self, seed: int) -> tuple[DataDescription, dict[str, Split]]:
        """What the samples are, and the splits: `train`, and `validation` and `test` if it has its own.

        Where the description names classes, targets are their numbers. Where it names none, targets are
        raw numbers or text, whose meaning is inferred or set by `data.task`.
        """

    def load_for(self, task: Task | None, seed: int) -> tuple[DataDescription, dict[str, Split]]:
        """`load`, for a source that reads its targets differently for each `data.task`."""
        return self.load(seed)

    def read_inputs(self, paths: Sequence[Path], description: DataDescription) -> Iterator[Chunk]:
        """The samples for `predict`, in order, in chunks of bounded size.

        `description` is the trained model's. The source's own files may be gone.
        """
        if description.takes_images:
            return image_chunks(paths, description)
        return chain.from_iterable([npy_chunks(path, description) for path in paths])

    def read_labelled(self, path: Path, description: DataDescription) -> Split:
        """New samples for `eval --data`, with targets in the trained model's numbering and shape."""
        if path.is_dir() and description.takes_images:
            return labelled_folder(path, description)
        return labelled_arrays(path, description)

    def audit(self, description: DataDescription, splits: Mapping[str, Split]) -> Iterable[str]:
        """The warnings that `check` gives about this source's data, beside those it gives for any."""
        return ()
