"""scikit-learn's default exports, each against the official `run`."""

from benchmarks.harness import race, require_agreement
from benchmarks.workloads import both

PROBABILITIES = "output_probability"


def as_dicts(name, ours, theirs, feed):
    return race(
        name,
        lambda: ours.run(feed)[PROBABILITIES].to_python(),
        lambda: theirs.run(None, feed)[1],
    )


def as_a_table(name, ours, mine, official):
    """The official side only makes its dicts. Turning them into an array is not counted."""
    keys, scores = ours.run(mine)[PROBABILITIES].as_table()
    require_agreement([dict(zip(keys, row, strict=True)) for row in scores.tolist()], official())
    return race(
        name,
        lambda: len(ours.run(mine)[PROBABILITIES].as_table()[1]),
        lambda: len(official()),
    )


def classifiers():
    from tests import sklearn_models  # which takes seconds to import

    row, rows = ({"X": sklearn_models.flowers(count)} for count in (1, 1000))
    for name, forest in ("linear classifier", False), ("20-tree forest", True):
        with both(sklearn_models.iris(forest), 1) as (ours, theirs):
            yield as_dicts(f"{name}, one row as a dict", ours, theirs, row)
            yield race(
                f"{name}, one row, label and dict",
                lambda: [output.to_python() for output in ours.run(row)],
                lambda: theirs.run(None, row),
            )
            yield as_dicts(f"{name}, 1,000 rows as dicts", ours, theirs, rows)
            yield as_a_table(
                f"{name}, 1,000 rows as a table", ours, rows, lambda: theirs.run(None, rows)[1]
            )


def pipelines():
    from tests import sklearn_models

    for name, reviews in ("text columns", False), ("text columns and free text", True):
        frames = [sklearn_models.customers(count, seed=1) for count in (1, 1000)]
        frames = [frame.drop(columns=[] if reviews else ["review"]) for frame in frames]
        with both(sklearn_models.churn(reviews)[1], 1) as (ours, theirs):
            feed = sklearn_models.official_feed(frames[0])
            yield as_dicts(f"pipeline with {name}, one row", ours, theirs, feed)
            for frame in frames:
                yield as_a_table(
                    f"pipeline with {name}, DataFrame of {len(frame):,}",
                    ours,
                    frame,
                    lambda frame=frame: theirs.run(None, sklearn_models.official_feed(frame))[1],
                )


GROUPS = [classifiers, pipelines]
