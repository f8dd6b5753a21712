"""Small HPCToolkit databases that declare, or refer their way to, far more than they hold."""

import gzip
import lzma
import struct

import pytest

import whystall
from tests.builders.calls import calls
from tests.builders.experiment import write_experiment
from tests.capped import refusal_under_cap
from tests.fuzz.hpctoolkit_v4 import PROGRAM
from tests.readers.test_hpctoolkit import BOMB, TAXONOMY, edited


def refusal(path):
    with pytest.raises(whystall.WhystallError) as raised:
        whystall.view(whystall.read(path))
    return str(raised.value)


def section(data, number):
    return struct.unpack_from("<Q", data, 0x18 + 16 * number)[0]


def put(data, at, layout, *values):
    changed = bytearray(data)
    struct.pack_into(f"<{layout}", changed, at, *values)
    return bytes(changed)


def with_table(data, number, shared, rows):
    """Append `shared`, and make the section's table the rows that `rows` gives for its offset."""
    table = rows(len(data) - 8)
    start = len(data) - 8 + len(shared)
    return put(
        data[:-8] + shared + b"".join(table) + data[-8:], section(data, number), "QI", start, len(table)
    )


def paths_in_one_string(data):
    return with_table(
        data, 5, b"x" * 1_000_000 + b"\0", lambda at: [struct.pack("<8xQ", at + n) for n in range(50_000)]
    )


def metrics_with_one_table(data):
    instance = struct.pack("<QH6x", section(data, 0), 0)
    return with_table(data, 2, instance * 9000, lambda at: [struct.pack("<8xQ8xH6x", at, 9000)] * 9000)


def profiles_with_one_label(data):
    labels = struct.pack("<H6x", 9000) + bytes(16 * 9000)
    return with_table(data, 0, labels, lambda at: [struct.pack("<32xQ8x", at)] * 9000)


def profiles_with_one_block(data):
    return with_table(data, 0, bytes(90_000), lambda at: [struct.pack("<QQ32x", 9000, at)] * 9000)


def first_row(data, number):
    return struct.unpack_from("<Q", data, section(data, number))[0]


def index_that_wraps(data):
    """Differences of these starts are all positive in 64 bits."""
    (index,) = struct.unpack_from("<Q", data, first_row(data, 0) + 48 + 24)
    return put(put(data, index + 16, "Q", 3 << 61), index + 28, "Q", 6 << 61)


def same_ids(data):
    (instances,) = struct.unpack_from("<Q", data, first_row(data, 2) + 32 + 8)
    return put(data, instances + 8, "H", 0)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("meta.db", lambda data: put(data, section(data, 2) + 8, "I", 2**32 - 1), "4,294,967,295 rows"),
        ("meta.db", lambda data: put(data, section(data, 7) + 8, "IH", 2**32 - 1, 0), "rows of 0 bytes"),
        ("meta.db", lambda data: put(data, first_row(data, 3), "Q", 1 << 62), "damaged"),
        ("meta.db", lambda data: put(data, first_row(data, 3) + 16, "I", 2**32 - 1), "id 4,294,967,295"),
        ("meta.db", metrics_with_one_table, "tables and strings than the limit"),
        ("meta.db", same_ids, "two metrics have the same id"),
        ("profile.db", lambda data: put(data, section(data, 0) + 8, "I", 2**32 - 1), "4,294,967,295 rows"),
        ("profile.db", lambda data: put(data, first_row(data, 0), "Q", 1 << 60), "more values than it holds"),
        ("profile.db", profiles_with_one_label, "tables and strings than the limit"),
        ("profile.db", profiles_with_one_block, "more values than it holds"),
        ("profile.db", index_that_wraps, "out of order or out of range"),
        (
            "profile.db",
            lambda data: data.replace(struct.pack("<d", 3), struct.pack("<d", 1e308)),
            "too large",
        ),
    ],
)
def test_version_4(database, name, change, cause):
    assert cause in refusal(edited(database(PROGRAM), name, change))


def test_many_metrics_in_many_empty_profiles(database):
    path = database(calls(**{f"m{n}": {"main": 1} for n in range(1000)}))
    edited(path, "profile.db", lambda data: with_table(data, 0, b"", lambda _: [bytes(48)] * 9000))
    assert "metrics times profiles than the limit" in refusal(path)


@pytest.mark.slow
def test_paths_that_all_lie_in_one_long_string(database):
    path = edited(database(PROGRAM), "meta.db", paths_in_one_string)
    assert "tables and strings than the limit" in refusal_under_cap(path)


def experiment(metrics, tree="", doctype=""):
    return (
        f'{doctype}<HPCToolkitExperiment version="2.2">{metrics}<SecCallPathProfileData>{tree}'
        "</SecCallPathProfileData></HPCToolkitExperiment>"
    ).encode()


@pytest.mark.slow
def test_a_spread_of_each_metric_for_each_context(save):
    minimum = '<MetricFormula t="combine" frm="min($0, $0)"/>'
    metrics = "".join(f'<Metric i="{n}" n="m{n}:Min (I)">{minimum}</Metric>' for n in range(5000))
    assert "times contexts or threads" in refusal_under_cap(save(experiment(metrics, "<S/>" * 50_000)))


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        (["".join(f'<Metric i="{n}" n="m{n}.[{n},0]"/>' for n in range(3000))], "times contexts or threads"),
        (['<Metric i="0" n="a"/><Metric i="0" n="b"/>'], "the same id"),
        (['<Metric i="0" n="a:Mean:num-src"/>', '<M n="0" v="1e30"/>'], r"sums 1e+30 threads"),
        (["", "", f'<!DOCTYPE HPCToolkitExperiment [<!ATTLIST S n CDATA "{"x" * 999}">]>'], "its DTD"),
        (["", "", '<?xml version="1.0" encoding="nonesuch"?>'], "unknown encoding"),
    ],
)
def test_xml(save, parts, cause):
    assert cause in refusal(save(experiment(*parts)))


def test_a_thread_file_that_declares_four_billion_rows(database):
    path = database(PROGRAM, write_experiment, threads=True)
    name = next(path.glob("*.metric-db")).name
    assert "too short for" in refusal(edited(path, name, lambda data: data[:24] + b"\xff" * 8 + data[32:]))


MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("taxonomy", "cause"),
    [
        (BOMB + "roots: [{name: *a59}]", "through aliases"),
        (MERGES, "through aliases"),
        ("roots: &all [{name: x, children: *all}]", "within its own anchor"),
        ("- " * 200_000, "nested deeper"),
        ("x: " + "1:" * 200_000 + "1", "longer than the limit"),
        ("roots: [{name: x, variants: {Sum: {formula: {inclusive: {+: []}}}}}]", "cannot read"),
    ],
    ids=["name", "merges", "cycle", "depth", "number", "no operands"],
)
def test_a_hostile_taxonomy_costs_only_its_metrics(database, taxonomy, cause):
    (warning,) = whystall.read(database(PROGRAM, taxonomy=taxonomy)).warnings
    assert cause in warning.message


@pytest.mark.parametrize(
    ("suffix", "compress"), [(".gz", gzip.compress), (".xz", lzma.compress), ("", gzip.compress)]
)
@pytest.mark.parametrize("options", [{"taxonomy": TAXONOMY}, {"write": write_experiment, "threads": True}])
def test_a_database_whose_files_were_compressed(database, options, suffix, compress):
    def results(path):
        profile = whystall.read(path)
        return str(whystall.view(profile, stats=True)), profile.derived, profile.warnings

    folder = database(PROGRAM, **options)
    expected = results(folder)
    for file in [file for file in folder.rglob("*") if file.is_file()]:
        file.write_bytes(compress(file.read_bytes()))
        file.rename(f"{file}{suffix}")
    assert all(results(path) == expected for path in [folder, *folder.glob("*.*")])


def test_a_databases_file_that_never_ends(database):
    path = database(calls({"main": 1}))
    (path / "profile.db").unlink()
    (path / "profile.db").symlink_to("/dev/zero")
    assert "profile.db: no such file" in refusal_under_cap(path)
