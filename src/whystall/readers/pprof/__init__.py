"""pprof's profile.proto, which the profilers of Go, Rust, Java, Node and others write."""

from collections.abc import Sequence

from whystall.inputs import Input
from whystall.profile import Profile
from whystall.readers.pprof.signature import starts_like_a_profile

FORMATS = "pprof profiles"
COMPANIONS: tuple[str, ...] = ()


def recognizes(file: Input) -> bool:
    return starts_like_a_profile(file.data[: 1 << 16])


def read(files: Sequence[Input]) -> Profile:
    # Imported here, so that other formats do not wait for protobuf.
    from whystall.readers.pprof.assemble import assemble

    return assemble(files)
