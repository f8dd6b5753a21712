"""Allocators and locks are found by the call stacks of any profile."""

import pytest
from pytest import approx

import whystall
from tests.builders.calls import calls
from tests.results import only
from whystall.hardware.overheads import overhead_patterns


@pytest.fixture
def findings(database):
    def analyze(*arguments, **options):
        subject = only(whystall.analyze(whystall.read(database(calls(*arguments, **options)))))
        return [(finding.rule, finding.line, finding.gain.expected) for finding in subject.findings]

    return analyze


THREADS = [{"rank": 0, "thread": number} for number in range(2)]


def test_time_under_malloc_goes_to_the_line_that_calls_it(findings):
    stacks = {"main;10;malloc": 3, "main;12;free": 1, "main;11": 6}
    assert findings(stacks) == [("allocator-churn", 10, approx(0.9 * 0.4))]
    assert findings({"main;10;malloc": 0.5, "main;11": 9.5}) == []


def test_a_cost_that_is_no_time_gets_no_such_finding(findings):
    assert findings(bytes={"main;10;malloc": 9000}) == []


def test_churn_in_the_thread_that_others_wait_for_saves_all_its_time(findings):
    stacks = {"main;10;free;brk": [4, 0], "main;20": [6, 6], "main;20;<omp barrier wait>": [0, 4]}
    assert findings(stacks, THREADS)[0] == ("allocator-churn", 10, approx(0.4))


def test_a_lock_is_contended_only_among_threads(findings):
    stacks = {"main;10;pthread_mutex_lock": [5, 5], "main;11": [5, 5]}
    assert findings(stacks, THREADS) == [("lock-contention", 10, approx(0.95 * 0.5))]
    assert findings({"main;10;pthread_mutex_lock": 5, "main;11": 5}) == []


@pytest.mark.parametrize(
    ("waiting", "title"), [(0, "Locks are taken too often"), (9, "Threads contend for a lock")]
)
def test_contention_is_named_only_where_threads_wait(database, waiting, title):
    stacks = {
        "main;10;pthread_mutex_lock": [50, 50],
        "main;10;pthread_mutex_lock;__lll_lock_wait": [waiting] * 2,
    }
    (finding,) = only(whystall.analyze(whystall.read(database(calls(stacks, THREADS))))).findings
    assert finding.title == title


def test_a_wait_for_a_condition_is_no_contention(findings):
    assert findings({"main;10;pthread_cond_wait;__lll_lock_wait": [5, 5], "main;11": [5, 5]}, THREADS) == []


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("__GI___libc_malloc", "allocator"),
        ("cfree@GLIBC_2.2.5", "allocator"),
        ("__brk [libc-2.28.so]", "allocator"),
        ("operator new(unsigned long)", "allocator"),
        ("___pthread_mutex_lock", "lock"),
        ("GOMP_critical_start", "lock"),
        ("free_energy", None),
        ("malloc_report", None),
        ("freeze", None),
        ("page_fault_count", None),
    ],
)
def test_names(name, kind):
    assert next((each for each, pattern in overhead_patterns().items() if pattern.match(name)), None) == kind
