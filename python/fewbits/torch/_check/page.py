"""The result of checking a model, as one page without scripts or links to other files."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING

from fewbits.torch._check.charts import drift_chart, noise_chart
from fewbits.torch._check.wording import counted, label, percent, sentence_of

if TYPE_CHECKING:
    from fewbits.torch._check.result import Checkpoint, ModelDiagnosis

# Each is a page of its own, of up to a few hundred kB.
_MOST_FRAMES = 8

_STYLE = """
:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --ink: #1a2230; --soft: #5b6677;
  --line: #dfe3e9; --rounding: #14735a; --fault: #bf2f24; --undecided: #8f6200; --bar: #86afd9; }
@media (prefers-color-scheme: dark) { :root { --page: #10141b; --card: #191f29; --ink: #e5eaf1;
  --soft: #98a4b5; --line: #2c3543; --rounding: #4fcba4; --fault: #ff7d70; --undecided: #eebb4d;
  --bar: #3d6b9e; } }
body { margin: 0 auto; padding: 32px 24px; max-width: 1110px; background: var(--page);
  color: var(--ink); font: 15px/1.5 system-ui, "Liberation Sans", sans-serif;
  overflow-wrap: anywhere; }
h1 { margin: 12px 0; font-size: 22px; line-height: 1.35; } h2 { margin: 0; font-size: 17px; }
p { margin: 4px 0; } .soft, th { color: var(--soft); font-size: 13px; font-weight: 400; }
section { margin: 18px 0; padding: 18px 24px; border: 1px solid var(--line); border-radius: 10px;
  background: var(--card); overflow-x: auto; }
summary { cursor: pointer; } summary h2 { display: inline; }
.rounding { --tone: var(--rounding); } .fault { --tone: var(--fault); }
.undecided { --tone: var(--undecided); }
.badge { padding: 2px 11px; border-radius: 99px; background: var(--tone); color: var(--card);
  font-size: 12px; font-weight: 700; text-transform: uppercase; }
svg { display: block; width: 100%; min-width: 640px; margin-top: 8px; fill: none; }
text { fill: var(--soft); font-size: 12px; } .grid { stroke: var(--line); }
.axis { stroke: var(--soft); } .limit { stroke: var(--ink); stroke-dasharray: 4 4; }
.mark { stroke: var(--tone); fill: var(--tone); } .mark.rounding { --tone: var(--bar); }
.onset { stroke: var(--fault); stroke-dasharray: 3 3; } polyline { stroke-linejoin: round; }
.drift { stroke: var(--ink); stroke-width: 1.3; }
.explained { stroke: var(--bar); stroke-width: 3; }
.key { display: inline-block; width: 22px; margin: 0 6px 3px 0; border-top: 3px solid; }
table { width: 100%; border-collapse: collapse; font-size: 13px; }
th, td { padding: 3px 8px; border-bottom: 1px solid var(--line); text-align: left; }
td:nth-child(n+3) { white-space: nowrap; }
tr.fault, tr.undecided { color: var(--tone); font-weight: 600; }
iframe { width: 100%; height: 1000px; margin-top: 10px; border: 1px solid var(--line); }
"""


def _table(head: Sequence[str], rows: Iterable[tuple[str, Sequence[str]]]) -> str:
    body = "".join(
        f'<tr class="{kind}">{"".join(f"<td>{escape(cell)}</td>" for cell in cells)}</tr>'
        for kind, cells in rows
    )
    return f"<table><tr>{''.join(f'<th>{x}</th>' for x in head)}</tr>{body}</table>"


def _section(title: str, body: str, *, is_open: bool = True, kind: str = "") -> str:
    return (
        f'<section class="{kind}"><details{" open" * is_open}><summary><h2>{escape(title)}</h2>'
        f"</summary>{body}</details></section>"
    )


def _cells(row: "Checkpoint") -> list[str]:
    shares = row.blind_spot, row.drift, row.rounding_drift
    return [
        label(row.module),
        "output" if row.tensor == row.module else row.tensor,
        row.verdict,
        f"{row.error_over_noise:.3g}",
        *(f"{100 * x:.3g}%" if math.isfinite(x) else "-" for x in shares),
    ]


def _charts(rows: Sequence["Checkpoint"]) -> list[str]:
    noise = (
        '<p class="soft">Each checkpoint in the order of the run, judged from its own recorded '
        "inputs. Rounding stays below about 1. A dot marks a fault or an undecided checkpoint; a "
        "fault with a clear pattern shows even below 1.</p>"
    )
    drift = (
        '<p class="soft"><span class="key" style="color:var(--ink)"></span>The model against the '
        'reference on its own. &emsp;<span class="key" style="color:var(--bar)"></span>What '
        "rounding alone explains: the reference, with random errors as large as the healthy "
        "checkpoints'.</p>"
    )
    return [
        _section("Error over noise", noise + noise_chart(rows)),
        _section("Drift from the reference", drift + drift_chart(rows)),
    ]


def _faults(result: "ModelDiagnosis") -> Iterable[str]:
    for place, fault in enumerate(result.faults):
        detail = result.details[fault.stage]
        body = f"<p>{escape(sentence_of(detail))}</p>"
        if place < _MOST_FRAMES:
            body += f'<iframe title="Detail" sandbox srcdoc="{escape(detail.to_html())}"></iframe>'
        title = f"{label(fault.stage)}: {fault.cause}"
        yield _section(title, body, is_open=place == 0, kind="fault")


def _names(title: str, names: Sequence[str]) -> list[str]:
    body = f"<p>{escape(', '.join(map(label, names)))}</p>"
    return [_section(f"{title} ({len(names)})", body)] if names else []


def page_of(result: "ModelDiagnosis") -> str:
    rows = result.checkpoints
    sections = [*(_charts(rows) if rows else ()), *_faults(result)]
    sections += _names("Not covered", result.unchecked)
    sections += _names("These inputs may hide the epsilon", result.unprobed)
    head = "Module", "Tensor", "Verdict", "Error / noise", "Would show", "Drift", "By rounding"
    sections.append(
        _section("Modules in order", _table(head, ((x.verdict, _cells(x)) for x in rows)))
    )
    if result.pairs:
        table = _table(("Model", "Reference", "By"), (("", pair) for pair in result.pairs))
        sections.append(_section(f"Pairs ({len(result.pairs)})", table, is_open=False))
    sections += _names("Without a pair", result.unpaired)
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>fewbits: {result.verdict}</title><style>{_STYLE}</style>"
        f'<span class="badge {result.verdict}">{result.verdict}</span>'
        f"<h1>{escape(result.sentence)}</h1>"
        f'<p class="soft">{counted(len(rows), "checkpoint")}. An error of '
        f"{100 * result.must_see:g}% would show in {percent(result.coverage)} of the "
        "multiply-adds.</p>"
        + "".join(f"<p>Note: {escape(note)}.</p>" for note in result.notes)
        + "".join(sections)
        + "</html>\n"
    )
