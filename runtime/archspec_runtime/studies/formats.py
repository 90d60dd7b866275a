"""A study's table as Markdown, CSV and LaTeX. Users' text stays text in each."""

import csv
import io
import re

from archspec.graph.summary import figures
from archspec_runtime.scoring.display import protocol_text
from archspec_runtime.studies.file import in_units
from archspec_runtime.studies.results import Results, cost_columns

_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "±": r"$\pm$",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}


def markdown(results: Results) -> str:
    def text(cell: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~#!])", r"\\\1", " ".join(cell.split()))

    heading, *rows = ["| " + " | ".join(map(text, row)) + " |" for row in results.table()]
    rule = "|---|" + "--:|" * (len(results.table()[0]) - 1)
    return "\n".join([heading, rule, *rows, "", " ".join(map(text, results.notes()))]) + "\n"


def latex(results: Results) -> str:
    """For the booktabs package."""

    def text(cell: str) -> str:
        return "".join(_LATEX.get(char, char) for char in " ".join(cell.split()))

    heading, *rows = [" & ".join(map(text, row)) + r" \\" for row in results.table()]
    columns = "l" + "r" * (len(results.table()[0]) - 1)
    doc = results.plan.doc and f"{results.plan.doc.rstrip('.')}."
    caption = text(" ".join([doc, *results.notes()]))
    lines = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"]
    lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", heading, r"\midrule", *rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}"]) + "\n"


def comma_separated(results: Results) -> str:
    """Unrounded, with each line's protocol."""
    records = []
    for line in results.lines:
        costs, name = figures(line.spec.graph.cost), line.row.name
        is_formula = name.lstrip().startswith(("=", "+", "-", "@"))  # to a spreadsheet
        record: dict[str, object] = {"row": f"'{name}" if is_formula else name}
        record |= {cost: costs[cost] for cost in cost_columns(results.plan.rows)}
        record["n"] = len(line.entries)
        for measure in results.measures:
            record |= {measure: line.mean(measure), f"{measure}_std": line.spread(measure)}
        record["protocol"] = line.protocol and protocol_text(line.protocol)
        records.append(record | {f"paper_{k}": in_units(v) for k, v in line.row.published.items()})
    stream = io.StringIO()
    writer = csv.DictWriter(
        stream, list({key: 0 for record in records for key in record}), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows(records)
    return stream.getvalue()
