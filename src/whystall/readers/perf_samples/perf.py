"""Asks the user's perf about a recording."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from whystall.inputs import Input
from whystall.readers.perf_samples.text import BLOCK_BYTES

_INSTALL = (
    "Install it with `apt install linux-perf` (Debian), `apt install linux-tools-$(uname -r)` (Ubuntu) or "
    "`dnf install perf` (Fedora, RHEL). Or, where it was recorded, run "
    "`perf script --header -F +pid,+srcline --full-source-path > perf.txt` and give whystall that file"
)
_EVENT = re.compile(r"^(?!#)(.+?): ((?:type|size|config)\b.*)", re.MULTILINE)
_BUILD_ID = re.compile(r"^([0-9a-f]{16,}) +(.+)", re.MULTILINE)
_DEEPEST_STACK = 1024


class Setting(NamedTuple):
    """How an event was recorded."""

    event: str
    has_time: bool
    has_return_addresses: bool
    """Frame pointers give the instruction after a call. perf's unwinder and the CPU's give the call."""


class Perf:
    def __init__(self, file: Input, path: Path) -> None:
        if not shutil.which("perf"):
            raise file.error(f"reading perf.data needs perf, which is not on the PATH. {_INSTALL}")
        self._file = file
        # Without --force, perf refuses a file that another user recorded.
        self._input = ["--force", f"--input={path}"]
        self._environment = os.environ | {"LC_ALL": "C", "DEBUGINFOD_URLS": "", "PERF_PAGER": "cat"}
        self.messages: list[str] = []

    def settings(self) -> list[Setting]:
        done = self._run("evlist", "--verbose", *self._input)
        if done.returncode and not done.stdout:
            raise self._failure(done.stderr.splitlines())
        found = []
        for event, details in _EVENT.findall(done.stdout):
            fields = re.search(r"\bsample_type: ([\w|]+)", details)
            recorded = fields[1].split("|") if fields else []
            is_unwound = "STACK_USER" in recorded or "CALL_STACK" in details
            found.append(Setting(event, "TIME" in recorded, not is_unwound))
        return found

    def build_ids(self) -> dict[str, str]:
        """By module. The piped format and compressed recordings have none."""
        listed = _BUILD_ID.findall(self._run("buildid-list", *self._input).stdout)
        return {module: build_id for build_id, module in listed if build_id.strip("0")}

    def cache(self) -> Path:
        """Where perf keeps a copy of each binary that it recorded."""
        configured = self._run("config", "buildid.dir").stdout.strip().partition("=")[2]
        return Path(
            configured or os.environ.get("PERF_BUILDID_DIR") or f"{os.environ.get('HOME', '.')}/.debug"
        )

    def prints_offsets(self) -> bool:
        """Whether its version prints a call chain's addresses as offsets in their files."""
        found = re.search(r"(\d+)\.(\d+)", self._run("version").stdout)
        return bool(found and (5, 3) <= (int(found[1]), int(found[2])) < (6, 4))

    def script(self, *, with_time: bool) -> Iterator[bytes]:
        """Leaves lines, inlining and demangling to us: perf would work them out for each sample."""
        command = [
            *("perf", "script", *self._input, "--header", "--show-mmap-events", "--show-lost-events"),
            *("--no-inline", "--no-demangle", f"--max-stack={_DEEPEST_STACK}"),
            f"--fields=comm,pid,tid,{'time,' * with_time}period,event,ip,sym,symoff,dso",
        ]
        with tempfile.TemporaryFile("w+", errors="replace") as errors:
            with subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=self._environment,
            ) as process:
                assert process.stdout
                while block := process.stdout.read(BLOCK_BYTES):
                    yield block
            errors.seek(0)
            self.messages = errors.read().splitlines()
        if process.returncode:
            raise self._failure(self.messages)

    def _run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                ["perf", *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                env=self._environment,
            )
        except OSError as error:
            raise self._file.error(f"perf does not start ({error.strerror}). {_INSTALL}") from None

    def _failure(self, messages: list[str]) -> Exception:
        said = [line.strip() for line in messages if line.strip()]
        # Debian's and Ubuntu's perf is a script that looks for the real one.
        if any(re.search(r"perf\S* not found|perf_\S+: not found", line) for line in said):
            return self._file.error(f"perf is not installed for this kernel. {_INSTALL}")
        cause = " ".join(said[-3:]) or "it stopped without a message"
        return self._file.error(f"perf cannot read it ({cause}). It is damaged, or needs a newer perf")
