"""The measured costs of a run, one row for each cost of each comparison."""

import pandas as pd

from sdkdiff._check.costs.records import Cost
from sdkdiff._runs.run import Run

RATIO_COLUMNS = {cost: f"{cost.replace('-', '_')}_ratio" for cost in Cost}
_COLUMNS = [
    *("case", "variant", "a", "b", "cost", "value_a", "value_b", "ratio"),
    *("unit", "source", "result", "limit", "noise", "trials"),
]


def cost_table(run: Run) -> pd.DataFrame:
    rows = [
        (
            *(step.case.name, step.run.variant, run.side(step.before).name, run.side(step.run).name),
            *(str(figure.cost), figure.a, figure.b, figure.ratio, str(figure.unit), str(figure.source)),
            *(str(figure.standing), figure.limit, figure.noise, figure.trials),
        )
        for step in run.steps
        if step.before
        for figure in step.costs.figures
    ]
    numbers = dict.fromkeys(("value_a", "value_b", "ratio", "limit", "noise"), float)
    return pd.DataFrame(rows, columns=_COLUMNS).astype({**numbers, "trials": int})
