"""Estimating the damaged building count, with a 95% interval, from reviewed random samples.

Each sample is stratified by `p_damaged`, and stores its stratum sizes and the counts known at its draw, so
that other reviews and fine-tuning cannot bias it.
"""

from __future__ import annotations

import json
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any, Callable, NamedTuple

from ..domain.edits import Action
from ..domain.grades import DESTROYED, GRADE_BY_NAME, NOT_ASSESSED
from ..domain.schema import Field

Z_SQUARED = 1.96**2
# The Cressie-Read power. At 1 the interval is Wilson's, which is too wide for a good model. At 0 it
# is the likelihood ratio's, which is too narrow where damage is rare.
POWER = 0.4
MIN_SAMPLE_SIZE = 10
# A result that has gained or lost more of its buildings needs a new sample. Deletions are expected.
MAX_GAINED_FRACTION, MAX_LOST_FRACTION = 0.02, 0.1
BISECTION_STEPS = 50
DAMAGED_GRADES = frozenset(name for name, grade in GRADE_BY_NAME.items() if grade.damaged)
DESTROYED_GRADES = frozenset([DESTROYED.name])


@dataclass(frozen=True)
class Design:
    """The design of one sample, stored in `reviews.design` with each review. Field names are stored keys."""

    name: str
    buildings: int  # The number of buildings that the model had graded.
    known: int  # The number that were already reviewed as damaged.
    strata: Mapping[str, int]  # The unreviewed count of each stratum, by increasing `p_damaged`.
    known_destroyed: int | None = None  # The destroyed among `known`. None in result formats 1 and 2.

    def text(self) -> str:
        """Return the JSON value of `reviews.design`."""
        return json.dumps(asdict(self))


class StratumCount(NamedTuple):
    """A stratum's size, its sample size, and the damaged count in that sample."""

    size: float  # The stratum's building count.
    sampled: int
    damaged: float


@dataclass(frozen=True)
class Estimate:
    """An estimated number of buildings, with the bounds of its 95% interval."""

    value: int
    low: int
    high: int
    sampled: int  # Sample size, including non-response.
    unreviewed: int
    nonresponse: int = 0  # Sampled buildings that the analyst could not grade.

    def estimate_additional_reviews(self, margin: float) -> int:
        """Return roughly how many more reviews reduce the half-width to `margin` buildings."""
        half_width = (self.high - self.low) / 2
        if half_width <= margin:
            return 0
        # The squared half-width is proportional to 1 / sampled - 1 / population.
        inverse_population = 1 / (self.sampled + self.unreviewed)
        return (
            math.ceil(
                1
                / (inverse_population + (1 / self.sampled - inverse_population) * (margin / half_width) ** 2)
            )
            - self.sampled
        )

    def __str__(self) -> str:
        return f"about {self.value:,} (95% interval {self.low:,} to {self.high:,})"


@dataclass(frozen=True)
class Draw:
    """One sample's design and its log entries."""

    design: Design
    start: int  # The index of its first review in the log.
    reviews: Sequence[Mapping[str, Any]]


def has_grade(entry: Mapping[str, Any], grades: Collection[str]) -> bool:
    """Return whether a log entry records an existing building with one of `grades`."""
    return entry["action"] != Action.DELETED and entry[Field.GRADE] in grades


def is_nonresponse(entry: Mapping[str, Any]) -> bool:
    """Return whether a log entry records an existing building that the analyst could not grade."""
    return entry["action"] != Action.DELETED and entry[Field.GRADE] in (None, NOT_ASSESSED.name)


def read_draws(log: Iterable[Mapping[str, Any]], graded_count: int) -> list[Draw]:
    """Return the samples in `log` whose population matches `graded_count`, within the tolerances."""
    starts: dict[str, int] = {}
    reviews: dict[str, dict[object, Mapping[str, Any]]] = defaultdict(dict)
    for index, entry in enumerate(log):
        if entry["action"] != Action.SEARCHED and (design := entry.get("design")):
            starts.setdefault(design, index)
            reviews[design][entry[Field.BUILDING_ID]] = entry  # The latest review applies.
    draws = [Draw(Design(**json.loads(text)), starts[text], list(reviews[text].values())) for text in starts]
    return [
        draw
        for draw in draws
        if draw.design.buildings
        and 1 - MAX_LOST_FRACTION <= graded_count / draw.design.buildings <= 1 + MAX_GAINED_FRACTION
    ]


def estimate_count(
    draws: Sequence[Draw],
    known_counts: Sequence[int],
    grades: Collection[str],
    *,
    confirmed: int,
    unreviewed: int,
    undetermined: int = 0,
    in_domain: Callable[[Mapping[str, Any]], bool] = lambda entry: True,
) -> Estimate | None:
    """Estimate how many buildings have one of `grades`. Return None below `MIN_SAMPLE_SIZE` responses.

    Non-response is imputed within its stratum for the estimate. It may depend on the damage, so the lower
    bound counts no non-response and the upper bound counts all of it (Manski's bounds).

    Args:
        draws: The reviewed samples.
        known_counts: For each draw, the buildings that were already reviewed as one of `grades`.
        grades: The grade names to count.
        confirmed: Buildings that are now reviewed as one of `grades`.
        unreviewed: Graded buildings that have no review.
        undetermined: Buildings that the model graded and the analyst could not.
        in_domain: Selects the entries of a subpopulation, such as a zone. The counts refer to it.
    """
    entries = [entry for draw in draws for entry in draw.reviews]
    if sum(not is_nonresponse(entry) for entry in entries) < MIN_SAMPLE_SIZE:
        return None
    maximum = confirmed + unreviewed + undetermined

    def compute_imputed_interval(imputed: float | None) -> tuple[int, int, int]:
        parts = []
        for draw, known in zip(draws, known_counts):
            values = _impute_values(draw, grades, imputed)
            masked = (value * in_domain(entry) for value, entry in zip(values, draw.reviews))
            parts.append((known, _count_by_stratum(draw, masked)))
        return compute_interval(parts, confirmed, maximum)

    domain_entries = list(filter(in_domain, entries))
    nonresponse = sum(map(is_nonresponse, domain_entries))
    value, low, high = compute_imputed_interval(None)
    if nonresponse:
        low, high = min(low, compute_imputed_interval(0)[1]), max(high, compute_imputed_interval(1)[2])
    if len(domain_entries) == nonresponse:  # With no response, only the reviews constrain the domain.
        low, high = confirmed, maximum
    # Rounding must not present the count as exact while some buildings have no review.
    high = max(high, min(confirmed + 1, maximum))
    return Estimate(value, low, high, len(domain_entries), unreviewed, nonresponse)


def _impute_values(draw: Draw, grades: Collection[str], imputed: float | None) -> list[float]:
    """Return 1 or 0 for each response, and `imputed` for each non-response.

    If `imputed` is None, use the mean response of the stratum, or the model's grade where it has none.
    """
    responses: dict[str, list[bool]] = defaultdict(list)
    for entry in draw.reviews:
        if not is_nonresponse(entry):
            responses[entry["stratum"]].append(has_grade(entry, grades))

    def get_value(entry: Mapping[str, Any]) -> float:
        if not is_nonresponse(entry):
            return has_grade(entry, grades)
        if imputed is not None:
            return imputed
        if values := responses[entry["stratum"]]:
            return sum(values) / len(values)
        return entry[Field.MODEL_GRADE] in grades if entry.get(Field.MODEL_GRADE) else 0.5

    return list(map(get_value, draw.reviews))


def _count_by_stratum(draw: Draw, values: Iterable[float]) -> tuple[StratumCount, ...]:
    """Sum `values`, one for each review, by stratum. An unsampled stratum is merged into the next."""
    sampled = Counter(entry["stratum"] for entry in draw.reviews)
    damaged: dict[str, float] = defaultdict(float)
    for entry, value in zip(draw.reviews, values):
        damaged[entry["stratum"]] += value
    strata, pending_size = [], 0
    for name, size in draw.design.strata.items():
        pending_size += size
        if sampled[name]:
            strata.append(StratumCount(pending_size, sampled[name], damaged[name]))
            pending_size = 0
    return (*strata[:-1], strata[-1]._replace(size=strata[-1].size + pending_size))


def compute_interval(
    parts: Sequence[tuple[int, Sequence[StratumCount]]], minimum: int, maximum: int
) -> tuple[int, int, int]:
    """Return the estimate and its 95% bounds, as building counts clipped to [`minimum`, `maximum`].

    Each of `parts` is one sample's known count and strata. They are pooled in proportion to sample size.
    """
    sizes = [sum(stratum.sampled for stratum in strata) for _, strata in parts]
    known, weighted = 0.0, []
    for (count, strata), size in zip(parts, sizes):
        known += count * size / sum(sizes)
        for stratum in strata:
            # Finite population correction.
            unsampled_fraction = 1 - stratum.sampled / max(stratum.size, stratum.sampled)
            weighted.append(
                (
                    stratum.size * size / sum(sizes),
                    stratum.sampled / max(unsampled_fraction, 1e-9),
                    stratum.damaged / stratum.sampled,
                )
            )
    midpoint, low, high = (known + _compute_bound(tuple(weighted), sign) for sign in (0, -1, 1))
    midpoint = round(midpoint)
    rounded = midpoint, min(math.ceil(low), midpoint), max(math.floor(high), midpoint)
    midpoint, low, high = (min(max(value, minimum), maximum) for value in rounded)
    return midpoint, low, high


@lru_cache(maxsize=256)
def _compute_bound(strata: tuple[tuple[float, float, float], ...], sign: int) -> float:
    """Return the lower bound, the estimate or the upper bound of the total, for `sign` -1, 0 or 1.

    Each stratum is a size, an effective sample size and a rate. Unlike in the Wald interval, a stratum with a
    rate of 0 contributes to the width.
    """

    def fit_rates(multiplier: float) -> list[float]:
        """Return the maximum-likelihood rates, under a Lagrange `multiplier` on their total."""
        rates = []
        for size, count, rate in strata:
            scaled_multiplier = abs(multiplier) * size / count
            observed = rate if multiplier >= 0 else 1 - rate
            fitted = (
                (
                    scaled_multiplier
                    - 1
                    + math.sqrt((scaled_multiplier - 1) ** 2 + 4 * scaled_multiplier * observed)
                )
                / (2 * scaled_multiplier)
                if scaled_multiplier > 1e-7
                else observed
            )
            rates.append(fitted if multiplier >= 0 else 1 - fitted)
        return rates

    def compute_divergence(rates: Sequence[float]) -> float:
        divergence = sum(
            count * fraction * ((fraction / max(expected, 1e-12)) ** POWER - 1)
            for (_, count, observed), rate in zip(strata, rates)
            for fraction, expected in ((observed, rate), (1 - observed, 1 - rate))
        )
        return 2 * divergence / (POWER * (POWER + 1))

    low, high = -25.0, 15.0  # Bounds on the multiplier's logarithm.
    for _ in range(BISECTION_STEPS if sign else 0):
        midpoint = (low + high) / 2
        low, high = (
            (low, midpoint)
            if compute_divergence(fit_rates(sign * math.exp(midpoint))) > Z_SQUARED
            else (midpoint, high)
        )
    return sum(size * rate for (size, _, _), rate in zip(strata, fit_rates(sign * math.exp(low))))
