"""How long a load takes from each level, by a GPU's name or from one of DrGPU's .ini files."""

import configparser
from itertools import accumulate
from pathlib import Path

from whystall.errors import InputError
from whystall.hardware.gpu import load_gpu

_FACTS = ("l1_latency", "l2_latency", "dram_latency")
# In DrGPU's files each level's cycles come on top of those before it.
_KEYS = ("L1_LATENCY_FIX", "l2_latency", "fb_latency")
# DrGPU's other names. They are of Turing, as the T4 is.
_LIKE = {"gtx1650": "t4", "rtx2080ti": "t4", "memory_config": "t4"}


def load_latencies(given: str) -> dict[str, float]:
    """In cycles, under the vocabulary's names. DrGPU takes a name with `.ini` too."""
    file, name = Path(given), given.removesuffix(".ini")
    if file.suffix.lower() == ".ini" and (file.exists() or file.name != given):
        return dict(zip(_FACTS, accumulate(_read(file)), strict=True))
    known = load_gpu(_LIKE.get(name.lower(), name)).latencies
    return dict(zip(_FACTS, (known.l1, known.l2, known.dram), strict=True))


def _read(file: Path) -> list[float]:
    parser = configparser.ConfigParser(inline_comment_prefixes=("#", ";"), interpolation=None)
    try:
        parser.read_string(file.read_text("utf-8-sig", "replace"), file.name)
        texts = [parser.get("Default", key) for key in _KEYS]
    except OSError as error:
        raise InputError(str(file), f"cannot read it: {str(error.strerror).lower()}") from None
    except configparser.Error as error:
        needs = f"it needs {', '.join(_KEYS)} under [Default]"
        raise InputError(str(file), f"{needs}. {error.message.splitlines()[0]}") from None
    for key, text in zip(_KEYS, texts, strict=True):
        if not (text.isdecimal() and len(text) < 6 and int(text)):
            raise InputError(str(file), f"{key} is '{text}', which is not a whole number of cycles")
    return list(map(float, texts))
