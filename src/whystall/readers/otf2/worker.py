"""The process that loads the OTF2 library. Given an anchor file, it prints the saved profile."""

import os
import sys
from pathlib import Path

from whystall.profile import saved
from whystall.readers.otf2.archive import open_archive
from whystall.readers.otf2.assemble import assemble
from whystall.readers.otf2.definitions import TraceError
from whystall.readers.otf2.isolation import REFUSED


def main(anchor: Path) -> int:
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as output:
        # Whatever the library prints must not get into the profile.
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        try:
            with open_archive(anchor) as archive:
                profile = assemble(archive)
        except TraceError as error:
            output.write(str(error).encode(errors="replace"))
            return REFUSED
        saved.write(profile, output)
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
