"""The data and the gin files that a command is given."""

import dataclasses
from pathlib import Path
from typing import Callable, List, Optional, Sequence

from naive_student.base import errors
from naive_student.experiments.planning import config, workload_options


@dataclasses.dataclass(frozen=True)
class Inputs:
    """The values of the flags of these names, which several commands share."""

    data_dir: Sequence[Path] = ()
    unlabeled: Sequence[Path] = ()
    gin_file: Sequence[str] = ()
    gin_param: Sequence[str] = ()

    def load_config(
        self,
        stored: Optional[config.Config] = None,
        warn: Callable[[str], None] = lambda text: None,
    ) -> config.Config:
        """Applies the gin flags. `stored` is that of the run or the sweep that is being resumed."""
        default_files = (
            [] if any(map(workload_options.is_bound_in, self.gin_param)) else ["default.gin"]
        )
        loaded = config.load(self.gin_file or default_files, self.gin_param, stored)
        for warning in loaded.warnings:
            warn(warning)
        return loaded

    def data_paths(self) -> List[Path]:
        """Returns the data's paths, or raises InputError if one does not exist."""
        labeled = [errors.existing_path(path, "--data_dir") for path in self.data_dir]
        return labeled + [errors.existing_path(path, "--unlabeled") for path in self.unlabeled]

    def with_bindings(self, bindings: Sequence[str]) -> "Inputs":
        """Returns these flags with further values of --gin_param."""
        return dataclasses.replace(self, gin_param=[*self.gin_param, *bindings])

    def as_words(self) -> List[str]:
        """Returns the flags as they are typed."""
        return [f"--{name}={value}" for name, values in vars(self).items() for value in values]

    def absolute_data_words(self) -> List[str]:
        """Returns only the flags that name the data, valid from any folder."""
        data_dir = [path.absolute() for path in self.data_dir]
        return Inputs(data_dir, [path.absolute() for path in self.unlabeled]).as_words()
