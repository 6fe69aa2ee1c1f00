"""`docs/layers.md`, from the cases."""

from collections import Counter, defaultdict

from .cases import CASES, LEFT_OUT, UNTRACEABLE
from .oracle import DYNAMIC, REFUSED, STATIC

HEAD = """\
# PyG's layers under `make_static`

`python -m tests.census` writes this page, from the cases that `tests/test_nn_census.py` runs.

Each case is a small model as a PyG user writes it, with no masks and no `size=`. It is converted on one batch. It then
trains in `float64` on other batches that are mostly padding, beside a twin on the same graphs unpadded. *Exact* means
that outputs, gradients and buffers agree within 1e-9; for `EquilibriumAggregation`, which starts in `float32`, within
1e-6. *Static* means that no shape and no Python value comes from the data.

Of {cases} cases, {static} are exact and static ({share:.0%}), {dynamic} are exact only, and {refused} are refused.
"""


def page():
    counts = Counter(case.expected for case in CASES.values())
    numbers = {"static": counts[STATIC], "dynamic": counts[DYNAMIC], "refused": counts[REFUSED]}
    lines = [HEAD.format(cases=len(CASES), share=counts[STATIC] / len(CASES), **numbers)]
    rows = defaultdict(list)
    for case in CASES.values():
        barred = f"Not for `torch.compile`. {UNTRACEABLE[case.subject]}" if case.subject in UNTRACEABLE else ""
        rows[case.expected, case.note or barred].append(case)
    lines += ["| Result | Note | Layers |", "|---|---|---|"]
    for result, note in sorted(rows, key=lambda key: ([STATIC, DYNAMIC, REFUSED].index(key[0]), key[1])):
        lines.append(f"| {result.capitalize()} | {note} | {named(rows[result, note])} |")
    lines += ["", "## Not in the census", "", "`make_static` checks these on your example, as it does any model.", ""]
    lines += ["| Why | Names |", "|---|---|"]
    lines += [f"| {why} | {', '.join(f'`{name}`' for name in names.split())} |" for why, names in LEFT_OUT.items()]
    return "\n".join([*lines, ""])


def named(cases):
    variants = defaultdict(list)
    for case in cases:
        variants[case.subject].append(case.name.partition(", ")[2])
    return ", ".join(f"`{name}`{bracketed(variants[name])}" for name in sorted(variants, key=str.lower))


def bracketed(variants):
    others = "; ".join(filter(None, variants))
    return f" ({'also ' * ('' in variants)}{others})" if others else ""
