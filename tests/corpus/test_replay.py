"""Traces from real GPUs through the command, against what a separate parser counted in them."""

import json


def test_counts(corpus, as_json):
    expected = json.loads((corpus / "gpgpusim/expected.json").read_text())
    traces = {name: wanted for name, wanted in expected.items() if name.endswith(".traceg")}
    assert len(traces) == 9
    for name, wanted in traces.items():
        (subject,) = as_json("sim", corpus / "gpgpusim" / name)["subjects"]
        sums = {
            "warp_instructions": ["warp_instructions"],
            "thread_instructions": ["thread_instructions"],
            "global_requests": ["LDG_requests", "STG_requests"],
            "global_sectors": ["LDG_sectors", "STG_sectors"],
            "shared_requests": ["LDS_requests", "STS_requests"],
        }
        for count, parts in sums.items():
            assert subject["counts"][count] == sum(wanted.get(part, 0) for part in parts), (name, count)
