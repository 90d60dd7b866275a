"""A study's table as Markdown, CSV and LaTeX. Users' text stays text in each."""

import csv
import io
import re

from archspec.graph.summary import cost_counts
from archspec_runtime.scoring.display import protocol_text
from archspec_runtime.studies.file import in_units
from archspec_runtime.studies.latex_text import tex
from archspec_runtime.studies.results import Results
from archspec_runtime.studies.table import (
    as_rows,
    best_scales,
    cost_names,
    result_columns,
    section_starts,
)


def markdown(results: Results) -> str:
    def text(cell: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~#!])", r"\\\1", " ".join(cell.split()))

    columns = result_columns(results)
    heading, *rows = [f"| {' | '.join(row)} |" for row in as_rows(columns, text)]
    rule = "|" + "".join("---|" if column.is_words else "--:|" for column in columns)
    notes = " ".join(map(text, [*results.caption(), *results.details()]))
    return "\n".join([heading, rule, *rows, "", notes]) + "\n"


def latex(results: Results) -> str:
    """For pdflatex, with booktabs and graphicx. A table that is wider than the text is shrunk."""
    columns, plan = result_columns(results), results.plan
    heading, *rows = [" & ".join(row) + r" \\" for row in as_rows(columns, tex, r"\textbf{%s}")]
    heading = re.sub(
        r"((?:2 x )?MACs) ((?:in|without) attention)", r"\\shortstack[r]{\1\\\\\2}", heading
    )
    for start in section_starts(results):
        rows[start] = f"\\midrule\n{rows[start]}"
    doc = plan.doc and plan.doc.strip() + "." * (plan.doc.strip()[-1:] not in ".?!")
    label = re.sub(r"[^A-Za-z0-9_-]+", "-", plan.name)
    budgets = dict.fromkeys(row.budget.purpose(row.title) for row in plan.rows if row.budget)
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        *(f"% {' '.join(note.split())}" for note in results.details()),
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{tex(' '.join([doc, *results.caption(), *budgets]))}}}",
        rf"\label{{tab:{label}}}",
        r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{''.join('l' if c.is_words else 'r' for c in columns)}}}",
        *(r"\toprule", heading, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def comma_separated(results: Results) -> str:
    """Unrounded, with each line's protocol."""
    records = []
    for line in results.lines:
        costs, row = cost_counts(line.spec.graph.cost), line.row
        record: dict[str, object] = {"row": _no_formula(row.name)}
        record |= {cost: costs[cost] for cost in cost_names(results.plan.rows)}
        record["n"] = len(line.entries)
        for measure in results.measures:
            record |= {measure: line.mean(measure), f"{measure}_std": line.std(measure)}
        record["protocol"] = line.protocol and protocol_text(line.protocol)
        record["steps"] = line.steps
        record["state"] = line.state or ("done" if line.is_whole else "stopped")
        record |= {f"best_{f}": x for f in ("cfg", "autoguidance") if (x := best_scales(line, f))}
        record |= {f"grid_{axis}": _no_formula(point) for axis, point in row.axes.items()}
        records.append(record | {f"paper_{k}": in_units(v) for k, v in row.published.items()})
    stream = io.StringIO()
    writer = csv.DictWriter(
        stream, list({key: 0 for record in records for key in record}), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows(records)
    return stream.getvalue()


def _no_formula(text: str) -> str:
    """To a spreadsheet."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula and not re.fullmatch(r"-[\d.]+(e[-+]?\d+)?", text) else text
