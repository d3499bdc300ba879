"""Choosing the requests of a batch.

Merging a request saves the fixed work of a run, and its padding adds work. So a request joins a
batch only if its padding costs less than that, and only while the batch is small enough to gain.
"""

import math
from collections.abc import Iterable

import attrs

from managed_ort.batching.jobs import BatchJob


@attrs.frozen
class Limits:
    rows: int
    requests: int
    work: float
    seconds_per_work: float
    """How long the batch is expected to take, so that it ends before each request's deadline."""
    now: float


def companions(oldest: BatchJob, others: Iterable[BatchJob], limits: Limits) -> list[BatchJob]:
    """The oldest job, and the next ones that merge with it without padding."""
    first = oldest.key
    assert first.plan
    chosen = [oldest]
    rows = first.rows
    deadline = oldest.deadline
    most_rows = _most_rows(oldest, first.plan.work / first.rows, deadline, limits)
    for job in others:
        if rows >= most_rows or len(chosen) >= limits.requests:
            break
        key = job.key
        if key is not first and not (_is_relative(job, oldest) and key.lengths == first.lengths):
            continue
        room = most_rows
        if job.deadline < deadline:
            room = _most_rows(oldest, first.plan.work / first.rows, job.deadline, limits)
        if rows + key.rows <= room:
            chosen.append(job)
            rows += key.rows
            if job.deadline < deadline:
                deadline = job.deadline
                most_rows = room
    return chosen


def padded_companions(
    oldest: BatchJob, others: Iterable[BatchJob], limits: Limits
) -> list[BatchJob]:
    """The oldest job, and those whose lengths are nearest to its own."""
    plan = oldest.key.plan
    assert plan
    candidates = [
        job
        for job in others
        if _is_relative(job, oldest) and job.key.plan and job.key.plan.can_be_padded
    ]
    own_row_work = _row_work(oldest)
    candidates.sort(key=lambda job: abs(_row_work(job) - own_row_work))

    chosen = [oldest]
    rows = oldest.key.rows
    deadline = oldest.deadline
    lengths = oldest.key.lengths
    largest = oldest
    work = plan.work
    for job in candidates:
        if rows >= limits.rows or len(chosen) >= limits.requests:
            break
        new_rows = rows + job.key.rows
        new_deadline = min(deadline, job.deadline)
        new_lengths = tuple(map(max, lengths, job.key.lengths))
        new_largest = max(largest, job, key=_row_work)
        # With two padded axes, the batch's rows can be larger than those of any one request.
        growth = math.prod(new_lengths) / math.prod(new_largest.key.lengths)
        row_work = _row_work(new_largest) * growth
        padding_work = new_rows * row_work - work - job.key.rows * _row_work(job)
        if padding_work > plan.fixed_work:
            continue
        if new_rows <= _most_rows(oldest, row_work, new_deadline, limits):
            chosen.append(job)
            rows = new_rows
            deadline = new_deadline
            lengths = new_lengths
            largest = new_largest
            work = new_rows * row_work
    return chosen


def _is_relative(job: BatchJob, oldest: BatchJob) -> bool:
    key = job.key
    return key.family is oldest.key.family and key.plan is not None and not key.why_alone


def _row_work(job: BatchJob) -> float:
    assert job.key.plan
    return job.key.plan.work / job.key.rows


def _most_rows(oldest: BatchJob, row_work: float, deadline: float, limits: Limits) -> float:
    """How many rows a batch may have, if each is this much work and it must meet this deadline."""
    assert oldest.key.plan
    work = limits.work
    if limits.seconds_per_work:
        in_time = (deadline - limits.now) / limits.seconds_per_work - oldest.key.plan.fixed_work
        work = min(work, in_time)
    return min(limits.rows, work / row_work) if row_work else limits.rows
