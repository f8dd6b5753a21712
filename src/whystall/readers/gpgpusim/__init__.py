"""What GPGPU-Sim and Accel-Sim write: the log, the per-line file and the power report."""

from collections.abc import Sequence

from whystall.inputs import Input
from whystall.profile import Profile
from whystall.readers.gpgpusim.kinds import Kind, files_in, kind_of

FORMATS = "GPGPU-Sim's and Accel-Sim's output"
COMPANIONS: tuple[str, ...] = (".ptx",)


def recognizes(file: Input) -> bool:
    if file.is_folder and file.path:
        return any(kind is not Kind.PTX for kind in files_in(file.path).values())
    return kind_of(file.head()) is not None


def read(files: Sequence[Input]) -> Profile:
    from whystall.readers.gpgpusim.assemble import assemble
    from whystall.readers.gpgpusim.run import gather

    return assemble(gather(files))
