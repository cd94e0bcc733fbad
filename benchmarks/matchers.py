"""The template matchers that people use for gestures, as baselines."""

import numba
import numpy as np

from trainers.strokes.packed import Packed

POINTS = 32


def resampled(drawings: Packed) -> np.ndarray:
    """Return each drawing as equally spaced complex points along its ink, centred on their mean."""
    clouds = []
    for row in range(len(drawings.offsets) - 1):
        strokes = [np.array(xs) + 1j * np.array(ys) for xs, ys in drawings.drawing(row)]
        along = np.cumsum(np.concatenate([np.abs(np.diff(s, prepend=s[0])) for s in strokes]))
        cloud = np.interp(np.linspace(0, along[-1], POINTS), along, np.concatenate(strokes))
        clouds.append(cloud - cloud.mean())
    return np.array(clouds)


def nearest_neighbour(templates: np.ndarray, drawings: np.ndarray) -> np.ndarray:
    """Return each drawing's nearest template, comparing their points in order."""
    distances = np.abs(_scaled(drawings)[:, None] - _scaled(templates)).mean(axis=2)
    return distances.argmin(axis=1)


def point_cloud(templates: np.ndarray, drawings: np.ndarray) -> np.ndarray:
    """Return each drawing's nearest template by the greedy matching of $P and $Q.

    $Q (Vatavu, Anthony and Wobbrock, 2018) adds only short cuts, which are left out.
    """
    return _cloud_distances(_scaled(drawings), _scaled(templates)).argmin(axis=1)


def _scaled(clouds: np.ndarray) -> np.ndarray:
    sides = np.maximum(np.ptp(clouds.real, axis=1), np.ptp(clouds.imag, axis=1))
    return clouds / np.maximum(sides, 1e-9)[:, None]


@numba.njit
def _cloud_distances(drawings: np.ndarray, templates: np.ndarray) -> np.ndarray:
    distances = np.full((len(drawings), len(templates)), np.inf)
    for d, t in np.ndindex(distances.shape):
        for start in range(0, POINTS, int(POINTS**0.5)):
            there = _greedy_match(drawings[d], templates[t], start)
            back = _greedy_match(templates[t], drawings[d], start)
            distances[d, t] = min(distances[d, t], there, back)
    return distances


@numba.njit
def _greedy_match(points: np.ndarray, others: np.ndarray, start: int) -> float:
    """Give each point the nearest free one of `others`. Earlier matches weigh more."""
    is_taken = np.zeros(POINTS, np.bool_)
    total = 0.0
    for turn in range(POINTS):
        nearest = 0
        least = np.inf
        for other in range(POINTS):
            gap = points[(start + turn) % POINTS] - others[other]
            squared = gap.real**2 + gap.imag**2
            if not is_taken[other] and squared < least:
                nearest = other
                least = squared
        is_taken[nearest] = True
        total += (POINTS - turn) * least
    return total
