"""Fits the GPU speed model, and scores each GPU on a fit that has never seen it.

python -m tests.benchmarks.speed [--write]

--write saves the fit on all rows as resources/gpu_speed.json.
"""

import json
import sys
from collections import Counter

import numpy
from scipy.optimize import least_squares

from elbowroom.app.common.tables import json_table, resource_path
from elbowroom.app.planning.inputs.calibration import Work
from elbowroom.app.planning.speed.rates import GPU_TERMS, Rates, gpu_groups
from tests.benchmarks import published
from tests.benchmarks.report import print_table, spread

# Where each constant starts, and is held near when a back end has few rows.
PRIORS = {
    "byte": 1.15,
    "weight": 2.0,
    "layer": 50e-6,
    "expert_layer": 50e-6,
    "cache_byte": 1.2,
    "attention": 2.0,
    "score": 50.0,
    "prefill_weight": 1.2,
    "prefill_byte": 2.0,
    "prefill_attention": 2.0,
    "prefill_score": 50.0,
}
SHARED_PULL = 0.03
BACKEND_PULL = 0.12  # towards what all back ends share
GROUP_PULL = 0.25
TYPICAL_ERROR = 0.1  # larger ones count for less, since published figures include mistakes


class Fit:
    """A row's time is its amounts of work times its back end's constants, times its groups' factors."""

    def __init__(self, work):
        self.rows = [row for row in published.rows() if row.all_on_gpu and row.measured(work)]
        self.terms = [term for term, (its_work, _) in GPU_TERMS.items() if its_work is work]
        self.backends = sorted({row.gpu.backend for row in self.rows})
        self.groups = sorted({group for row in self.rows for group in gpu_groups(row.gpu)})
        self._amounts = numpy.array(
            [[_amount(row, work, term) * PRIORS[term] for term in self.terms] for row in self.rows]
        )
        self._backend = numpy.array([self.backends.index(row.gpu.backend) for row in self.rows])
        self._member = numpy.array(
            [[group in gpu_groups(row.gpu) for group in self.groups] for row in self.rows], float
        )
        self._measured = numpy.log([row.measured(work) for row in self.rows])
        repeats = Counter((row.gpu.name, row.gpu.backend) for row in self.rows)
        # A card with hundreds of rows must not outvote the many with one.
        self._weight = numpy.array([repeats[row.gpu.name, row.gpu.backend] ** -0.4 for row in self.rows])
        self._constants = (1 + len(self.backends)) * len(self.terms)

    def _by_backend(self, values):
        shared, *own = values[: self._constants].reshape(-1, len(self.terms))
        return numpy.exp(shared + own)

    def errors(self, values):
        """The logarithm of predicted over measured time."""
        seconds = (self._amounts * self._by_backend(values)[self._backend]).sum(axis=1)
        return numpy.log(seconds) + self._member @ values[self._constants :] - self._measured

    def solve(self, without=None):
        weight = self._weight * [row.gpu.name != without for row in self.rows]
        pull = numpy.array([BACKEND_PULL] * self._constants + [GROUP_PULL] * len(self.groups))
        pull[: len(self.terms)] = SHARED_PULL

        def residuals(values):
            softened = TYPICAL_ERROR * numpy.arcsinh(self.errors(values) / TYPICAL_ERROR)
            return numpy.concatenate((softened * weight, values * pull))

        return least_squares(residuals, numpy.zeros(len(pull)), ftol=1e-5).x

    def left_out(self):
        """(row, predicted over measured speed, less 1)"""
        for name in sorted({row.gpu.name for row in self.rows}):
            errors = numpy.exp(-self.errors(self.solve(without=name))) - 1
            yield from ((row, error) for row, error in zip(self.rows, errors, strict=True) if row.gpu.name == name)

    def tables(self):
        solved = self.solve()
        values = iter((*self._by_backend(solved).flat, *numpy.exp(solved[self._constants :])))
        backends = {each: {term: _short(next(values) * PRIORS[term]) for term in self.terms} for each in self.backends}
        return backends, {group: _short(next(values)) for group in self.groups}


def _amount(row, work, term):
    figure = GPU_TERMS[term][1]
    return row.predicted(work, Rates(**{term: 1.0})) / (getattr(row.gpu, figure).value if figure else 1)


def _short(value):
    return float(f"{value:.4g}")


def write(fits):
    tables = {work: fit.tables() for work, fit in fits.items()}
    decode, prefill = tables[Work.DECODE][0], tables[Work.PREFILL][0]
    content = {
        "source": "Fitted on published llama.cpp measurements by tests/benchmarks/speed.py.",
        "backends": {backend: decode[backend] | prefill[backend] for backend in decode},
        "groups": {work: groups for work, (_, groups) in tables.items()},
    }
    resource_path("gpu_speed.json").write_text(json.dumps(content, indent=1) + "\n")
    json_table.cache_clear()


def main():
    fits = {work: Fit(work) for work in Work}
    if "--write" in sys.argv:
        write(fits)
    scored = {work: list(fit.left_out()) for work, fit in fits.items()}
    for work in Work:  # these rows are in no fit
        partial = (row for row in published.rows() if not row.all_on_gpu and row.measured(work))
        scored[work] += [(row, row.measured(work) / row.predicted(work) - 1) for row in partial]
    selections = {
        "Consumer cards, all on the GPU": lambda row: row.all_on_gpu and row.consumer,
        "- dense, empty context": lambda r: r.all_on_gpu and r.consumer and not r.depth and not r.layout.shape.experts,
        "- mixtures of experts": lambda row: row.all_on_gpu and row.consumer and row.layout.shape.experts,
        "- deep context": lambda row: row.all_on_gpu and row.consumer and row.depth,
        "Workstation and server cards": lambda row: row.all_on_gpu and not row.consumer,
        "Weights partly in RAM, its speed assumed": lambda row: not row.all_on_gpu,
    }
    table = []
    for title, chosen in selections.items():
        errors = {work: [error for row, error in scored[work] if chosen(row)] for work in Work}
        cards = len({row.gpu.name for row, _ in scored[Work.DECODE] if chosen(row)})
        figures = (f"{figure:.1%}" for work in Work for figure in spread(errors[work]))
        table.append((title, len(errors[Work.DECODE]), cards, *figures))
    print_table(("Rows", "Count", "GPUs", "Decode, median", "90th", "Prefill, median", "90th"), table)


if __name__ == "__main__":
    main()
