"""Made-up bursts of x86-64 code, and the profile that they and some samples give.

A program is a list of instructions, and the one at position N is on line N + 1 of app.c. A turn is a list of
steps, each a position, or a position and the address that it accesses.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

import whystall
from whystall.analysis.bursts.diagnosis import Sample, add_diagnosis
from whystall.analysis.bursts.observation import Burst, Observation, Process, Site
from whystall.analysis.bursts.pipeline import Pipeline
from whystall.analysis.bursts.traces import CodePlace, Traces
from whystall.hardware.core import core_with_id
from whystall.profile import Frame, ProfileBuilder, Subject
from whystall.symbols.instructions import instruction_set

MODULE, SPACING, SAMPLE_NS = "/home/app", 16, 1e6
CORE = core_with_id("")
"""It is 5 wide, with caches of 32 KB, 1 MB and 16 MB, and a TLB of 2,048 entries."""

# GNU as gave these.
ENCODINGS = {
    "movq (%rax),%rax": "488b00",
    "movq (%rax),%rcx": "488b08",
    "movq (%rdi,%rcx,8),%rdx": "488b14cf",
    "movl (%rax),%ecx": "8b08",
    "movzbl (%rax),%ecx": "0fb608",
    "addl (%rax),%edx": "0310",
    "addq 8(%rax),%rdx": "48035008",
    "addq %rdx,%rbx": "4801d3",
    "addl %ecx,%edx": "01ca",
    "addb %cl,(%rdi)": "000f",
    "movb %cl,(%rdi)": "880f",
    "movl %edx,(%rdi)": "8917",
    "movl (%rdi),%edx": "8b17",
    "addq $8,%rax": "4883c008",
    "addq $8,%rdi": "4883c708",
    "addq $1,%rsi": "4883c601",
    "xorl %edx,%edx": "31d2",
    "movl %ecx,%eax": "89c8",
    "divl %r8d": "41f7f0",
    "addsd (%rax),%xmm0": "f20f5800",
    "mulsd %xmm1,%xmm0": "f20f59c1",
    "paddd (%rax),%xmm0": "660ffe00",
    "cmpl %r8d,%ecx": "4439c1",
    "cmpq %r9,%rax": "4c39c8",
    "testq %rax,%rax": "4885c0",
    "lock addq %rsi,(%rdi)": "f0480137",
    "addw (%rax),%dx": "660310",
    "adcw $0,%dx": "6683d200",
    "cmpl %ecx,%edx": "39ca",
    "cmovl %ecx,%edx": "0f4cd1",
    "imull %ecx,%edx": "0fafd1",
    "imull %ecx,%esi": "0faff1",
    "xorl %ecx,%edx": "31ca",
    "xorl %ecx,%esi": "31ce",
    "call .+5": "e800000000",
    "incl (%rdi,%rcx,4)": "ff048f",
    "movl (%rdi,%rcx,4),%ecx": "8b0c8f",
    "imull %ecx,%ecx": "0fafc9",
    "cmpl (%rdi,%rcx,4),%edx": "3b148f",
    "addl $1,%ecx": "83c101",
    "movl (%rax),%r8d": "448b00",
    "popq %rbx": "5b",
    "rep movsb": "f3a4",
    "jne .+2": "7500",
    "call *%rcx": "ffd1",
    "ret": "c3",
    "syscall": "0f05",
    "pushfq": "9c",
    "popfq": "9d",
    "int3": "cc",
    "int $0x80": "cd80",
    "movw %ax,%ss": "8ed0",
    "xbegin .+6": "c7f800000000",
    "pushq %rbx": "53",
    "prefetcht0 64(%rax,%rcx,4)": "0f184c8840",
    "movq %fs:0x28,%rax": "64488b042528000000",
    "movl 16(%rip),%eax": "8b0510000000",
    "leaq (%rax,%rcx),%rdx": "488d1408",
    "vfmadd231pd (%rax),%ymm1,%ymm0": "c4e2f5b800",
    "vaddps (%rax),%zmm1,%zmm0": "62f174485800",
    "vgatherdps %ymm2,(%rax,%ymm1,4),%ymm0": "c4e26d920488",
    "sqrtsd %xmm1,%xmm0": "f20f51c1",
}


def code(text):
    return bytes.fromhex(ENCODINGS[text])


def burst(turns, thread=1, **fields):
    steps = [step if isinstance(step, tuple) else (step,) for turn in turns for step in turn]
    return Burst(
        1, thread, [step[0] for step in steps], [address for step in steps for address in step[1:]], **fields
    )


def bursts(turn, starts=(0,), length=80):
    """Make a burst from each start. `turn` gives the steps of a turn by its number."""
    return [burst(map(turn, range(start, start + length))) for start in starts]


def pipeline(program, made, process=None, spacing=SPACING, registers=dict, core=CORE, ends=()):
    sites = [Site(MODULE, position * spacing, code(text)) for position, text in enumerate(program)]
    observation = Observation("x86_64", sites, made, {1: process or Process(cpus=2)}, ends=dict(ends))
    return Pipeline(Traces(observation, instruction_set("x86_64"), registers), core, {})


def diagnosed(program, made, samples=None, *, spacing=SPACING, base=None, frames={}, **options):  # noqa: B006
    """`samples` counts those at each position. By default 1,000 follow the executed instructions.

    `frames` gives a position another frame than its line of app.c.
    `base` may add to the profile's builder, and return changes to its subject.
    """
    if samples is None:
        visits = Counter(site for each in made for site in each.sites)
        samples = {site: max(round(1000 * count / visits.total()), 1) for site, count in visits.items()}
    builder = ProfileBuilder()
    builder.metric("cpu-clock", "ns")
    builder.main_metrics, track = ["cpu-clock"], builder.track({"thread": "1"})
    contexts = [
        builder.contexts.stack([Frame("work", "/home/app.c", at + 1)], module=MODULE) for at in samples
    ]
    builder.add("cpu-clock", track, contexts, [count * SAMPLE_NS for count in samples.values()])
    subject = Subject("app", "program", None, np.array([track]), "cpu", is_sampled=True)
    builder.subjects = [replace(subject, **(base(builder) if base else {}))]
    position = builder.contexts.build()[1]
    sampled = [
        Sample(track, position[context], CodePlace(MODULE, at * spacing), SAMPLE_NS)
        for context, (at, count) in zip(contexts, samples.items(), strict=True)
        for _ in range(count)
    ]

    def symbolize(places):
        positions = {place: place.offset // spacing for place in places}
        return {
            place: [frames.get(at, Frame("work", "/home/app.c", at + 1))] for place, at in positions.items()
        }

    model = pipeline(program, made, spacing=spacing, **options)
    profile = add_diagnosis(
        builder.build(), sampled, model, symbolize, with_causes=builder.subjects[0].is_sampled
    )
    profile.validate()
    return profile


def explained(*arguments, **options):
    (subject,) = whystall.analyze(diagnosed(*arguments, **options)).subjects
    return subject
