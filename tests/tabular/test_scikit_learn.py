import numpy as np
import polars as pl
import pyarrow as pa

from tests import sklearn_models
from tests.support import WARM, official


def test_a_pipeline_scores_a_table_as_the_official_binding_does(open_model, brief_runs):
    pipeline, model = sklearn_models.churn()
    session, frame = open_model(model), sklearn_models.customers(50, seed=1)
    frame.loc[3, "age"], frame.loc[4, "review"], frame.loc[5, "plan"] = np.nan, "", "unheard of"
    labels, maps = official(model).run(None, sklearn_models.official_feed(frame))
    shuffled = frame[frame.columns[::-1]].assign(notes=None)
    arrow = pa.table({name: np.asarray(shuffled[name]) for name in shuffled})
    for table in shuffled, arrow, pl.from_arrow(arrow):
        label, probability = session.run(table)
        assert (label.numpy().tolist(), probability.to_python()) == (labels.tolist(), maps)
    keys, scores = probability.as_table()
    assert keys == tuple(pipeline.classes_)
    np.testing.assert_allclose(scores, pipeline.predict_proba(frame), atol=0.02)
    for row in range(3 * WARM):
        feed = sklearn_models.official_feed(frame[row : row + 1])
        np.testing.assert_allclose(session.run(feed)[1].as_table()[1][0], scores[row], atol=1e-6)


def test_a_default_export_gives_the_official_maps(open_model):
    for model in sklearn_models.iris(), sklearn_models.iris(forest=True):
        feed = {"X": sklearn_models.flowers(100)}
        assert open_model(model).run(feed)[1].to_python() == official(model).run(None, feed)[1]
